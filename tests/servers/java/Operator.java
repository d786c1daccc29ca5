import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Changes to a cluster that the rdkafka crate cannot make. Each waits until a broker shows it. */
final class Operator {
    private final Admin admin;

    Operator(String brokers) {
        admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers));
    }

    void obey(String[] words) throws Exception {
        switch (words[0]) {
            case "place" -> place(words[1], numbers(words[2]));
            case "reassign" -> reassign(words[1], numbers(words[2]));
            case "elect" -> elect(words[1], Integer.parseInt(words[2]));
            case "limit" -> limit(words[1], Double.parseDouble(words[2]));
            case "account" -> addAccount(words[1], words[2], words[3]);
            case "allow" -> allow(words[1], words[2], AclOperation.valueOf(words[3]));
            case "rule" -> add(new AclBinding(
                    new ResourcePattern(ResourceType.fromString(words[4]), words[6],
                            PatternType.valueOf(words[5].toUpperCase(Locale.ROOT))),
                    new AccessControlEntry("User:" + words[2], "*",
                            AclOperation.fromString(words[3]), AclPermissionType.fromString(words[1]))));
            case "configure" -> configureGroup(words[1], new ConfigEntry(words[2], words[3]));
            default -> throw new IllegalArgumentException("no such command");
        }
    }

    /** Each partition's number, start offset and lag, for those that the share group has begun. */
    List<String> shareOffsets(String group, String topic) throws Exception {
        var lines = new ArrayList<String>();
        await(() -> {
            var all = admin.listShareGroupOffsets(Map.of(group, new ListShareGroupOffsetsSpec()));
            all.partitionsToOffsetInfo(group).get().forEach((partition, info) -> {
                if (partition.topic().equals(topic) && info != null) {
                    lines.add(partition.partition() + "\t" + info.startOffset() + "\t" + info.lag().orElse(-1L));
                }
            });
            return true;
        });
        return lines;
    }

    private void configureGroup(String name, ConfigEntry entry) throws Exception {
        var group = new ConfigResource(ConfigResource.Type.GROUP, name);
        var change = List.of(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
        admin.incrementalAlterConfigs(Map.of(group, change)).all().get();
        await(() -> {
            var settings = admin.describeConfigs(List.of(group)).all().get().get(group);
            return entry.value().equals(settings.get(entry.name()).value());
        });
    }

    private void place(String topic, List<Integer> brokers) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, Map.of(0, brokers)))).all().get();
        await(() -> isOn(topic, brokers));
    }

    private void reassign(String topic, List<Integer> brokers) throws Exception {
        var target = Optional.of(new NewPartitionReassignment(brokers));
        admin.alterPartitionReassignments(Map.of(new TopicPartition(topic, 0), target)).all().get();
        await(() -> isOn(topic, brokers));
    }

    private void elect(String topic, int broker) throws Exception {
        await(() -> {
            var partitions = Set.of(new TopicPartition(topic, 0));
            admin.electLeaders(ElectionType.UNCLEAN, partitions).partitions().get();
            Node leader = describe(topic).leader();
            return leader != null && leader.id() == broker;
        });
    }

    private void limit(String client, double rate) throws Exception {
        var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, client));
        var change = List.of(new ClientQuotaAlteration.Op("consumer_byte_rate", rate));
        admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, change))).all().get();
        var all = ClientQuotaFilter.all();
        await(() -> admin.describeClientQuotas(all).entities().get().containsKey(entity));
    }

    private void addAccount(String user, String mechanism, String password) throws Exception {
        var kind = new ScramCredentialInfo(ScramMechanism.fromMechanismName(mechanism), 4096);
        var account = new UserScramCredentialUpsertion(user, kind, password);
        admin.alterUserScramCredentials(List.of(account)).all().get();
        await(() -> admin.describeUserScramCredentials()
                .description(user).get().credentialInfos().contains(kind));
    }

    private void allow(String topic, String user, AclOperation operation) throws Exception {
        add(new AclBinding(
                new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL),
                new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW)));
    }

    private void add(AclBinding rule) throws Exception {
        admin.createAcls(List.of(rule)).all().get();
        await(() -> !admin.describeAcls(rule.toFilter()).values().get().isEmpty());
    }

    private boolean isOn(String topic, List<Integer> brokers) throws Exception {
        TopicPartitionInfo partition = describe(topic);
        return partition.replicas().stream().map(Node::id).toList().equals(brokers)
                && partition.isr().size() == brokers.size();
    }

    private TopicPartitionInfo describe(String topic) throws Exception {
        var described = admin.describeTopics(List.of(topic)).allTopicNames().get();
        return described.get(topic).partitions().get(0);
    }

    private static List<Integer> numbers(String list) {
        return Arrays.stream(list.split(",")).map(Integer::valueOf).toList();
    }

    private static void await(Callable<Boolean> condition) throws Exception {
        // A broker that has not heard of the change yet may answer with an error.
        Exception last = new TimeoutException("the change never showed");
        for (var end = Instant.now().plusSeconds(90); Instant.now().isBefore(end); ) {
            try {
                if (condition.call()) {
                    return;
                }
            } catch (ExecutionException error) {
                last = error;
            }
            Thread.sleep(100);
        }
        throw last;
    }
}
