import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Optional;
import java.util.Random;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.internal.FileRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.server.storage.log.FetchIsolation;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.Cleaner;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.LogToClean;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.SkimpyOffsetMap;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.utils.Throttler;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;

/** Times the broker's storage engine: a line of JSON in, a line out. See stopwatch.go. */
public class Stopwatch {
    record Request(String op, String dir, int segmentBytes, int valueBytes, int batch, int records) {}

    record Lap(long work, long sync, long records) {}

    // Buffers are direct, which spares the JDK a copy in each system call.
    static final ByteBuffer chunk = ByteBuffer.allocateDirect(256 << 10);
    /** Keeps the compiler from dropping the copies. */
    static byte[] lastCopy;
    /** As in a broker, one cleaner and its buffers serve every pass. */
    static Cleaner cleaner;

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var stats = new BrokerTopicStats();
        for (String line; (line = in.readLine()) != null; ) {
            var r = json.readValue(line, Request.class);
            var scheduler = new KafkaScheduler(1);
            scheduler.startup();
            var log = UnifiedLog.create(new File(r.dir), new LogConfig(Map.of("segment.bytes", r.segmentBytes)), 0, 0,
                    scheduler, stats, Time.SYSTEM, 60_000, new ProducerStateManagerConfig(Integer.MAX_VALUE, false),
                    Integer.MAX_VALUE, new LogDirFailureChannel(1), true, Optional.of(new Uuid(1, 2)));
            var lap = switch (r.op) {
                case "append" -> append(log, r);
                case "compact" -> compact(log);
                default -> replay(log, r);
            };
            scheduler.shutdown(); // waits for the syncs that rolls began
            log.prepareActiveSegmentForClose(); // as a broker does: an untrimmed index makes the next reads scan
            log.flush(true);
            log.close();
            System.out.println(json.writeValueAsString(lap));
        }
        System.exit(0);
    }

    static Lap append(UnifiedLog log, Request r) throws IOException {
        var random = new Random(1);
        var records = new SimpleRecord[r.batch];
        long now = System.currentTimeMillis();
        for (int i = 0; i < records.length; i++) {
            var value = new byte[r.valueBytes];
            random.nextBytes(value);
            records[i] = new SimpleRecord(now, value);
        }
        var encoded = MemoryRecords.withRecords(Compression.NONE, records).buffer();
        var batch = ByteBuffer.allocateDirect(encoded.remaining()).put(encoded).flip();

        long began = System.nanoTime();
        for (int i = 0; i < r.records / r.batch; i++) {
            batch.putLong(0, 0); // the base offset, which the last append set
            log.appendAsLeader(MemoryRecords.readableRecords(batch), 0);
        }
        long appended = System.nanoTime();
        log.flush(false);
        return new Lap(appended - began, System.nanoTime() - appended, log.logEndOffset());
    }

    static Lap compact(UnifiedLog log) throws Exception {
        if (cleaner == null) {
            cleaner = new Cleaner(0, new SkimpyOffsetMap(128 << 20), 1 << 20, 1 << 20, 0.9,
                    new Throttler(Double.MAX_VALUE, 300, "cleaner", "bytes", Time.SYSTEM), Time.SYSTEM, partition -> {});
        }
        log.updateHighWatermark(log.logEndOffset());
        long began = System.nanoTime();
        var stats = cleaner.clean(new LogToClean(log, 0, log.activeSegment().baseOffset(), false)).getValue();
        return new Lap(System.nanoTime() - began, 0, stats.messagesRead());
    }

    static Lap replay(UnifiedLog log, Request r) throws IOException {
        boolean copy = r.op.equals("copy");
        long began = System.nanoTime(), bytes = 0;
        for (long offset = 0; offset < log.logEndOffset(); ) {
            var slice = (FileRecords) log.read(offset, chunk.capacity(), FetchIsolation.LOG_END, true).records;
            slice.readInto(chunk.clear().limit(slice.sizeInBytes()), 0);
            for (var batch : MemoryRecords.readableRecords(chunk).batches()) {
                batch.ensureValid();
                for (var record : batch) {
                    bytes += copy ? (lastCopy = Utils.toArray(record.value())).length : record.valueSize();
                }
                offset = batch.nextOffset();
            }
        }
        return new Lap(System.nanoTime() - began, 0, bytes / r.valueBytes);
    }
}
