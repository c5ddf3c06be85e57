<?php
// php publish.php BROKERS TOPIC USER ITEM...   Publishes a purchase. Needs the rdkafka extension.

[, $brokers, $topic, $user] = $argv;
$event = ['type' => 'purchase', 'user' => $user, 'items' => array_slice($argv, 4)];

$settings = new RdKafka\Conf();
$settings->set('bootstrap.servers', $brokers);
$settings->set('enable.idempotence', 'true');
// As the Java and Python clients do, so that a user's events share a partition whoever sends them.
$settings->set('partitioner', 'murmur2_random');
$settings->setDrMsgCb(function ($_, $message) {
    if ($message->err) {
        throw new RuntimeException($message->errstr());
    }
});

$producer = new RdKafka\Producer($settings);
$producer->newTopic($topic)->produce(RD_KAFKA_PARTITION_UA, 0, json_encode($event, JSON_THROW_ON_ERROR), $user);
if ($producer->flush(10000) !== RD_KAFKA_RESP_ERR_NO_ERROR) {
    throw new RuntimeException('Kafka did not answer');
}
