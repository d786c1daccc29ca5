import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer as a contender, in key order and with its best settings. */
public final class Peer {
    private static final long WAIT_NANOS = Duration.ofMillis(10).toNanos();

    private Peer() {}

    /** Takes the handler, the brokers, the topic and the group, and prints its running total. */
    public static void main(String[] arguments) throws InterruptedException {
        boolean waits = arguments[0].equals("io");
        Map<String, Object> properties = Map.of(
                "bootstrap.servers", arguments[1],
                "group.id", arguments[3],
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1);
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(properties, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(Integer.getInteger("threads", waits ? 1_000 : 64))
                .initialLoadFactor(Integer.getInteger("load", waits ? 20 : 100))
                .build();

        LongAdder handled = new LongAdder();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(arguments[2]));
        processor.poll(context -> {
            if (waits) {
                LockSupport.parkNanos(WAIT_NANOS);
            }
            handled.add(context.value()[0] == '{' ? 1 : 0);
        });
        while (true) {
            Thread.sleep(50);
            if (handled.sum() > 0) {
                System.out.println(handled.sum());
            }
        }
    }
}
