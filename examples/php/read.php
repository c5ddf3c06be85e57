<?php
// php read.php HOST:PORT PREFIX USER ITEM...   Scores items for a user. Needs the phpredis extension.

[, $address, $prefix, $user] = $argv;
$items = array_slice($argv, 4);
[$host, $port] = explode(':', $address);

$redis = new Redis();
$redis->connect($host, (int) $port);
$keys = array_map(fn ($item) => "$prefix:item:$item", $items);
$vectors = $redis->mGet(["$prefix:user:$user", "$prefix:guest", ...$keys]);

// A vector is little-endian float32 values, and a score is a dot product.
$query = unpack('g*', $vectors[0] ?: $vectors[1] ?: '');
foreach ($items as $place => $item) {
    if ($vectors[$place + 2] !== false) {
        $products = array_map(fn ($left, $right) => $left * $right, $query, unpack('g*', $vectors[$place + 2]));
        echo $item, "\t", array_sum($products), "\n";
    }
}
