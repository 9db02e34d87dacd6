import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** For tests: limits the settings of topics named "managed...", as a managed service does. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final Map<String, Long> LEAST =
            Map.of("segment.bytes", 50L << 20, "segment.ms", 600_000L);

    @Override
    public void validate(RequestMetadata request) {
        if (!request.topic().startsWith("managed")) {
            return;
        }
        request.configs().forEach((name, value) -> {
            if (name.equals("min.cleanable.dirty.ratio") || name.startsWith("unclean")) {
                throw new PolicyViolationException(name + " cannot be set");
            }
            if (LEAST.containsKey(name) && Long.parseLong(value) < LEAST.get(name)) {
                throw new PolicyViolationException(name + " must be at least " + LEAST.get(name));
            }
        });
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
