import com.google.gson.Gson;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publish BROKERS TOPIC USER ITEM... Publishes a purchase. */
public class Publish {
  public static void main(String[] args) throws Exception {
    String user = args[2];
    var event = Map.of("type", "purchase", "user", user, "items", List.of(args).subList(3, args.length));
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
    try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      // Keyed by user, which keeps a user's events in order.
      producer.send(new ProducerRecord<>(args[1], user, new Gson().toJson(event))).get();
    }
  }
}
