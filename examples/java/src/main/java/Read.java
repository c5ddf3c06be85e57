import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.List;
import java.util.stream.Stream;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;

/** Read HOST:PORT PREFIX USER ITEM... Scores items for a user. */
public class Read {
  public static void main(String[] args) {
    List<String> items = List.of(args).subList(3, args.length);
    Stream<String> names = Stream.concat(Stream.of("user:" + args[2], "guest"), items.stream().map(item -> "item:" + item));
    List<byte[]> vectors;
    try (Jedis redis = new Jedis(HostAndPort.from(args[0]))) {
      vectors = redis.mget(names.map(name -> (args[1] + ":" + name).getBytes(UTF_8)).toArray(byte[][]::new));
    }
    byte[] query = vectors.get(0) != null ? vectors.get(0) : vectors.get(1);
    for (int place = 0; place < items.size(); place++) {
      if (query != null && vectors.get(place + 2) != null) {
        System.out.println(items.get(place) + "\t" + dot(floats(query), floats(vectors.get(place + 2))));
      }
    }
  }

  static FloatBuffer floats(byte[] vector) {
    return ByteBuffer.wrap(vector).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
  }

  static float dot(FloatBuffer left, FloatBuffer right) {
    float sum = 0;
    while (left.hasRemaining()) sum += left.get() * right.get();
    return sum;
  }
}
