import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Kafka's own share consumer as a contender, with no framework. Each poll accepts the last. */
public final class SharePeer {
    private static final Duration WARM_UP = Duration.ofSeconds(5);

    private SharePeer() {}

    /** Takes what {@link Peer} does, and then the acquire mode and the records for each fetch. */
    public static void main(String[] arguments) throws Exception {
        consume(arguments, arguments[3] + "-warm", Instant.now().plus(WARM_UP));
        Meter.expect(Long.parseLong(arguments[4]));
        consume(arguments, arguments[3], Instant.MAX);
    }

    private static void consume(String[] arguments, String group, Instant end) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[1]))) {
            var earliest = new AlterConfigOp(
                    new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
            var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
            admin.incrementalAlterConfigs(Map.of(resource, List.of(earliest))).all().get();
        }
        Map<String, Object> config = Map.of(
                "bootstrap.servers", arguments[1],
                "group.id", group,
                "share.acquire.mode", arguments[5],
                "max.poll.records", arguments[6],
                "receive.buffer.bytes", -1);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
            consumer.subscribe(List.of(arguments[2]));
            Meter meter = Meter.own();
            while (Instant.now().isBefore(end)) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    meter.count(record.value()[0]);
                }
            }
        }
    }
}
