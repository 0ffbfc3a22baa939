import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;

import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends each line of its input, a key in hex, to each topic, and prints the partition that it went to. */
public class Producer {
    public static void main(String[] args) throws Exception {
        List<String> keys = new BufferedReader(new InputStreamReader(System.in)).lines().toList();
        Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (String topic : List.of(args).subList(1, args.length)) {
                for (String key : keys) {
                    sent.add(producer.send(new ProducerRecord<>(topic, HexFormat.of().parseHex(key), new byte[0])));
                }
            }
        }
        for (Future<RecordMetadata> result : sent) {
            System.out.println(result.get().partition());
        }
    }
}
