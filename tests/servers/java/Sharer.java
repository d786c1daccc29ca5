import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Kafka's own share consumer, which accepts every record after a millisecond. */
final class Sharer {
    private final FutureTask<List<String>> accepted;
    private volatile boolean isWanted = true;

    Sharer(String brokers, String group, String topic) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", brokers,
                "group.id", group,
                "share.acquire.mode", "record_limit",
                "max.poll.records", 20);
        accepted = new FutureTask<>(() -> work(config, topic));
        new Thread(accepted).start();
    }

    /** Leaves the group, and gives the partition and offset of each record that it accepted. */
    List<String> stop() throws Exception {
        isWanted = false;
        return accepted.get();
    }

    private List<String> work(Map<String, Object> config, String topic) throws InterruptedException {
        var places = new ArrayList<String>();
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
            consumer.subscribe(List.of(topic));
            while (isWanted) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    Thread.sleep(1);
                    places.add(record.partition() + "\t" + record.offset());
                }
            }
        }
        return places;
    }
}
