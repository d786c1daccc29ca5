import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import tools.jackson.core.json.JsonFactory;
import tools.jackson.core.util.JsonRecyclerPools;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** Spring Kafka as a contender, at least once and with its best settings. */
@EnableKafka
@Configuration(proxyBeanMethods = false)
public final class Peer {
    private static final long WARM_UP_MILLIS = 5_000;

    private Peer() {}

    /** Takes the handler, the brokers, the topic, the group and the number of records. */
    public static void main(String[] arguments) throws InterruptedException {
        // Batch listeners are the faster: they spare Spring a reflective call for each record.
        boolean byRecord = List.of(arguments).contains("listener=record");
        Class<?> listener = switch (arguments[0]) {
            case "raw" -> byRecord ? RawRecords.class : RawBatches.class;
            case "json", "batch" -> byRecord ? JsonRecords.class : JsonBatches.class;
            default -> throw new IllegalArgumentException("no handler named " + arguments[0]);
        };
        System.setProperty("brokers", arguments[1]);
        System.setProperty("topic", arguments[2]);
        if (List.of(arguments).contains("warm")) {
            // The compiler needs seconds, and a whole round may be shorter than that.
            System.setProperty("group", arguments[3] + "-warm");
            var context = new AnnotationConfigApplicationContext(Peer.class, listener);
            Thread.sleep(WARM_UP_MILLIS);
            context.close();
        }
        System.setProperty("group", arguments[3]);
        Meter.expect(Long.parseLong(arguments[4]));
        new AnnotationConfigApplicationContext(Peer.class, listener);
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<byte[], byte[]> kafkaListenerContainerFactory() {
        var properties = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", System.getProperty("brokers"),
                "group.id", System.getProperty("group"),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1,
                // Otherwise the thread that joins second can wait 3 s for its partitions.
                "heartbeat.interval.ms", 200));
        String authority = System.getenv("BENCH_CA_FILE");
        if (authority != null) {
            properties.putAll(Map.of(
                    "security.protocol", "SSL",
                    "ssl.truststore.type", "PEM",
                    "ssl.truststore.location", authority));
        }
        var factory = new ConcurrentKafkaListenerContainerFactory<byte[], byte[]>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(
                properties, ByteArrayDeserializer::new, ByteArrayDeserializer::new));
        factory.setConcurrency(2);
        factory.getContainerProperties().setAckMode(AckMode.TIME);
        factory.getContainerProperties().setSyncCommits(false);
        return factory;
    }

    /** What the JSON workloads decode. */
    public record Order(long id, long cents, String customer, String note) {
        // Jackson's default pool of buffers is shared, and the threads would contend for it.
        private static final JsonFactory FACTORY =
                JsonFactory.builder().recyclerPool(JsonRecyclerPools.threadLocalPool()).build();
        private static final ObjectReader READER = new JsonMapper(FACTORY).readerFor(Order.class);
    }

    // Listeners take `ConsumerRecord`, which spares them Spring's conversion to a `Message`.

    static final class RawRecords {
        @KafkaListener(topics = "${topic}")
        void handle(ConsumerRecord<byte[], byte[]> record) {
            Meter.own().count(record.value()[0]);
        }
    }

    static final class JsonRecords {
        @KafkaListener(topics = "${topic}")
        void handle(ConsumerRecord<byte[], byte[]> record) {
            Meter.own().count(Order.READER.<Order>readValue(record.value()).cents());
        }
    }

    static final class RawBatches {
        @KafkaListener(topics = "${topic}", batch = "true")
        void handle(List<ConsumerRecord<byte[], byte[]>> records) {
            Meter meter = Meter.own();
            for (var record : records) {
                meter.count(record.value()[0]);
            }
        }
    }

    static final class JsonBatches {
        @KafkaListener(topics = "${topic}", batch = "true")
        void handle(List<ConsumerRecord<byte[], byte[]>> records) {
            Meter meter = Meter.own();
            for (var record : records) {
                meter.count(Order.READER.<Order>readValue(record.value()).cents());
            }
        }
    }
}
