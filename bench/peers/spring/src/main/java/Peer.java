import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.transaction.KafkaTransactionManager;
import tools.jackson.core.json.JsonFactory;
import tools.jackson.core.util.JsonRecyclerPools;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.ObjectWriter;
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
            case "pipeline", "transactional" -> Pipeline.class;
            default -> throw new IllegalArgumentException("no handler named " + arguments[0]);
        };
        System.setProperty("transactional", String.valueOf(arguments[0].equals("transactional")));
        System.setProperty("publishes", String.valueOf(listener == Pipeline.class));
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
    DefaultKafkaProducerFactory<byte[], byte[]> producers() {
        var factory = new DefaultKafkaProducerFactory<byte[], byte[]>(
                Map.of(
                        "bootstrap.servers", System.getProperty("brokers"),
                        "batch.size", 262_144,
                        "linger.ms", 20,
                        "send.buffer.bytes", -1,
                        "max.request.size", 4_194_304),
                ByteArraySerializer::new,
                ByteArraySerializer::new);
        if (Boolean.getBoolean("transactional")) {
            factory.setTransactionIdPrefix(System.getProperty("group"));
        } else {
            // The threads would contend for one producer's batches.
            factory.setProducerPerThread(true);
        }
        return factory;
    }

    @Bean
    KafkaTemplate<byte[], byte[]> template(DefaultKafkaProducerFactory<byte[], byte[]> producers) {
        var template = new KafkaTemplate<>(producers);
        template.setMicrometerEnabled(false);
        return template;
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<byte[], byte[]> kafkaListenerContainerFactory(
            DefaultKafkaProducerFactory<byte[], byte[]> producers) {
        var properties = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", System.getProperty("brokers"),
                "group.id", System.getProperty("group"),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1,
                // Otherwise the thread that joins second can wait 3 s for its partitions.
                "heartbeat.interval.ms", 200));
        if (Boolean.getBoolean("publishes")) {
            // Each poll ends with a flush or a commit, so polls are large.
            properties.putAll(Map.of("max.poll.records", 50_000, "isolation.level", "read_committed"));
        }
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
        if (producers.transactionCapable()) {
            factory.getContainerProperties().setKafkaAwareTransactionManager(new KafkaTransactionManager<>(producers));
        }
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

    /** What the pipelines write. */
    public record Receipt(long id, long cents, long tax, String customer, String note) {
        private static final ObjectWriter WRITER = new JsonMapper(Order.FACTORY).writerFor(Receipt.class);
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

    /** The offsets of a poll are committed only once its outputs are confirmed. */
    record Pipeline(KafkaTemplate<byte[], byte[]> template) {
        @KafkaListener(topics = "${topic}", batch = "true")
        void handle(List<ConsumerRecord<byte[], byte[]>> records) {
            Meter meter = Meter.own();
            var sent = new ArrayList<CompletableFuture<?>>(records.size());
            for (var record : records) {
                Order order = Order.READER.readValue(record.value());
                var receipt = new Receipt(order.id(), order.cents(), order.cents() / 5, order.customer(), order.note());
                sent.add(template.send("receipts", record.key(), Receipt.WRITER.writeValueAsBytes(receipt)));
                meter.count(order.id());
            }
            if (!template.isTransactional()) {
                template.flush();
                sent.forEach(CompletableFuture::join);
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
