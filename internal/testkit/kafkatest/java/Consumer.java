import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads the first partition of each topic to its end offset, and prints the committed records as JSON. See broker.go. */
public class Consumer {
    record Pair(String key, byte[] value) {}

    record Entry(long offset, long timestamp, byte[] key, byte[] value, List<Pair> headers) {}

    record Consumed(long position, List<Entry> records) {}

    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "isolation.level", "read_committed",
                "auto.offset.reset", "earliest", "fetch.max.wait.ms", 10);
        long deadline = System.nanoTime() + Duration.ofMillis(Long.parseLong(args[1])).toNanos();
        Map<String, Consumed> topics = new HashMap<>();
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            for (String topic : List.of(args).subList(2, args.length)) {
                var partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                List<Entry> records = new ArrayList<>();
                while (consumer.position(partition) < end && System.nanoTime() < deadline) {
                    for (var r : consumer.poll(Duration.ofMillis(100))) {
                        records.add(new Entry(r.offset(), r.timestamp(), r.key(), r.value(),
                                Arrays.stream(r.headers().toArray()).map(h -> new Pair(h.key(), h.value())).toList()));
                    }
                }
                topics.put(topic, new Consumed(consumer.position(partition), records));
            }
        }
        new ObjectMapper().writeValue(System.out, topics);
    }
}
