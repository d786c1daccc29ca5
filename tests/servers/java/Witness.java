import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes and reads records with Kafka's own clients, for the brokers in its one argument.
 *
 * <p>A command is a line of words between tabs. Its answer is any lines, and then "done" or
 * "failed" with the cause. A record is its partition, timestamp, key, value and each header's name
 * and value; one that was read begins with its offset. Bytes are in hex, and null is "-".
 */
public final class Witness {
    private record Writer(KafkaProducer<byte[], byte[]> producer, List<Future<?>> unconfirmed) {}

    private final PrintWriter out = new PrintWriter(System.out, false, UTF_8);
    private final Map<String, Writer> writers = new HashMap<>();
    private final Map<String, Sharer> sharers = new HashMap<>();
    private final String brokers;
    private final Operator operator;

    private Witness(String brokers) {
        this.brokers = brokers;
        this.operator = new Operator(brokers);
    }

    public static void main(String[] arguments) throws Exception {
        var witness = new Witness(arguments[0]);
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            try {
                witness.obey(line.split("\t", -1));
                witness.out.println("done");
            } catch (Exception error) {
                witness.out.println("failed: " + error.toString().replace('\n', ' '));
            }
            witness.out.flush();
        }
        System.exit(0);
    }

    private void obey(String[] words) throws Exception {
        Writer writer = writers.get(words[1]);
        switch (words[0]) {
            case "open" -> open(words);
            case "send" -> writer.unconfirmed.add(writer.producer.send(parse(words)));
            case "flush" -> flush(writer);
            case "begin" -> writer.producer.beginTransaction();
            case "commit" -> writer.producer.commitTransaction();
            case "abort" -> writer.producer.abortTransaction();
            case "close" -> writers.remove(words[1]).producer.close();
            case "read" -> read(words[1], words[2], Long.parseLong(words[3]));
            case "join" -> sharers.put(words[1], new Sharer(brokers, words[1], words[2]));
            case "leave" -> sharers.remove(words[1]).stop().forEach(out::println);
            case "offsets" -> operator.shareOffsets(words[1], words[2]).forEach(out::println);
            default -> operator.obey(words);
        }
    }

    private void open(String[] words) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", brokers));
        for (int at = 2; at < words.length; at += 2) {
            config.put(words[at], words[at + 1]);
        }
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(config, bytes, bytes);
        if (config.containsKey("transactional.id")) {
            producer.initTransactions();
        }
        writers.put(words[1], new Writer(producer, new ArrayList<>()));
    }

    private static void flush(Writer writer) throws Exception {
        writer.producer.flush();
        for (Future<?> confirmation : writer.unconfirmed) {
            confirmation.get();
        }
        writer.unconfirmed.clear();
    }

    private void read(String topic, String isolation, long from) throws TimeoutException {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", brokers,
                "isolation.level", isolation,
                "auto.offset.reset", "none",
                "fetch.max.wait.ms", "10");
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(config, bytes, bytes)) {
            var partitions = IntStream.range(0, consumer.partitionsFor(topic).size())
                    .mapToObj(number -> new TopicPartition(topic, number))
                    .toList();
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, from));
            var ends = consumer.endOffsets(partitions);
            var deadline = Instant.now().plusSeconds(60);
            while (partitions.stream().anyMatch(one -> consumer.position(one) < ends.get(one))) {
                if (Instant.now().isAfter(deadline)) {
                    throw new TimeoutException("the end was not reached");
                }
                consumer.poll(Duration.ofMillis(100)).forEach(this::print);
            }
            var last = partitions.stream().map(partition -> ends.get(partition).toString());
            out.println(String.join("\t", last.toList()));
        }
    }

    private static ProducerRecord<byte[], byte[]> parse(String[] words) {
        Long time = words[4].equals("-") ? null : Long.valueOf(words[4]);
        var record = new ProducerRecord<>(
                words[2], Integer.valueOf(words[3]), time, unhex(words[5]), unhex(words[6]));
        for (int at = 7; at < words.length; at += 2) {
            record.headers().add(new String(unhex(words[at]), UTF_8), unhex(words[at + 1]));
        }
        return record;
    }

    private void print(ConsumerRecord<byte[], byte[]> record) {
        out.print(record.offset() + "\t" + record.partition() + "\t" + record.timestamp());
        out.print("\t" + hex(record.key()) + "\t" + hex(record.value()));
        for (var header : record.headers()) {
            out.print("\t" + hex(header.key().getBytes(UTF_8)) + "\t" + hex(header.value()));
        }
        out.println();
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? "-" : HexFormat.of().formatHex(bytes);
    }

    private static byte[] unhex(String text) {
        return text.equals("-") ? null : HexFormat.of().parseHex(text);
    }
}
