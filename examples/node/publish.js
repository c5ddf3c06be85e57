// node publish.js BROKERS TOPIC USER ITEM...   Publishes a purchase.
import { Kafka, Partitioners } from "kafkajs";

const [brokers, topic, user, ...items] = process.argv.slice(2);
const producer = new Kafka({ brokers: brokers.split(",") }).producer({ createPartitioner: Partitioners.DefaultPartitioner });
await producer.connect();
// Keyed by user, which keeps a user's events in order. The id makes a resend harmless.
const event = { type: "purchase", user, items, id: crypto.randomUUID() };
await producer.send({ topic, messages: [{ key: user, value: JSON.stringify(event) }] });
await producer.disconnect();
