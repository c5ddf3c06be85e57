// node read.js HOST:PORT PREFIX USER ITEM...   Scores items for a user.
import { createClient, RESP_TYPES } from "redis";

const [address, prefix, user, ...items] = process.argv.slice(2);
const redis = await createClient({ url: `redis://${address}` }).connect();
const [own, guest, ...vectors] = await redis
  .withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer })
  .mGet([`${prefix}:user:${user}`, `${prefix}:guest`, ...items.map((item) => `${prefix}:item:${item}`)]);
await redis.close();

// A vector is little-endian float32 values, and a score is a dot product.
const query = own ?? guest;
vectors.forEach((vector, place) => {
  if (!query || !vector) return;
  let score = 0;
  for (let at = 0; at < vector.length; at += 4) score += query.readFloatLE(at) * vector.readFloatLE(at);
  console.log(`${items[place]}\t${score}`);
});
