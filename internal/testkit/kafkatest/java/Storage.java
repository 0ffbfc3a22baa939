import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.Cleaner;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.LogSegment;
import org.apache.kafka.storage.internals.log.LogToClean;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.SkimpyOffsetMap;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.utils.Throttler;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;

/** Drives the broker's storage engine on a clock that stands still: a line of JSON in, a line out. See storage.go. */
public class Storage implements Time {
    record Pair(String key, byte[] value) {}

    record Entry(long offset, long timestamp, byte[] key, byte[] value, List<Pair> headers) {}

    record Batch(String codec, int epoch, long producer, int sequence, List<Entry> records) {}

    record Request(String op, long now, String dir, Map<String, String> config, long number, Batch batch) {}

    record Response(String error, long number, List<Long> segments, List<Entry> records) {}

    final KafkaScheduler scheduler = new KafkaScheduler(1);
    final BrokerTopicStats stats = new BrokerTopicStats();
    volatile long now;
    UnifiedLog log;

    public static void main(String[] args) throws Exception {
        var storage = new Storage();
        var json = new ObjectMapper();
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        storage.scheduler.startup();
        for (String line; (line = in.readLine()) != null; ) {
            Response response;
            try {
                response = storage.serve(json.readValue(line, Request.class));
            } catch (Exception e) {
                response = new Response(e.toString(), 0, null, null);
            }
            System.out.write(json.writeValueAsBytes(response));
            System.out.println();
        }
        System.exit(0);
    }

    Response serve(Request r) throws Exception {
        now = r.now;
        long number = 0;
        List<Entry> records = null;
        switch (r.op) {
            case "open" -> log = UnifiedLog.create(new File(r.dir), new LogConfig(r.config), 0, 0, scheduler, stats, this,
                    60_000, new ProducerStateManagerConfig(Integer.MAX_VALUE, false), Integer.MAX_VALUE,
                    new LogDirFailureChannel(1), true, Optional.of(new Uuid(1, 2)));
            case "startAt" -> log.truncateFullyAndStartAt(r.number, Optional.empty());
            case "append" -> log.appendAsLeader(encode(r.batch), r.batch.epoch);
            case "roll" -> log.roll();
            case "retain" -> log.deleteOldSegments();
            case "compact" -> new Cleaner(0, new SkimpyOffsetMap(1 << 20), 1 << 20, 1 << 20, 0.9,
                    new Throttler(Double.MAX_VALUE, Long.MAX_VALUE, "cleaner", "bytes", this), this, partition -> {})
                    .clean(new LogToClean(log, log.logStartOffset(), log.activeSegment().baseOffset(), false));
            case "end" -> number = log.logEndOffset();
            case "offsetAt" -> number = log.fetchOffsetByTimestamp(r.number, Optional.empty())
                    .timestampAndOffsetOpt().map(found -> found.offset).orElse(-1L);
            case "records" -> records = records();
            case "close" -> {
                log.flush(true);
                log.close();
                return new Response(null, 0, null, null);
            }
            default -> throw new IllegalArgumentException(r.op);
        }
        log.updateHighWatermark(log.logEndOffset());
        return new Response(null, number, log.logSegments().stream().map(LogSegment::baseOffset).toList(), records);
    }

    static MemoryRecords encode(Batch b) {
        SimpleRecord[] records = b.records.stream().map(e -> new SimpleRecord(e.timestamp, e.key, e.value,
                e.headers.stream().map(h -> new RecordHeader(h.key, h.value)).toArray(Header[]::new)))
                .toArray(SimpleRecord[]::new);
        boolean idempotent = b.producer > 0;
        return MemoryRecords.withRecords((byte) 2, 0, Compression.of(b.codec).build(), TimestampType.CREATE_TIME,
                idempotent ? b.producer : -1, (short) (idempotent ? 0 : -1), idempotent ? b.sequence : -1, -1, false, records);
    }

    List<Entry> records() {
        List<Entry> entries = new ArrayList<>();
        for (LogSegment segment : log.logSegments()) {
            for (var r : segment.log().records()) {
                entries.add(new Entry(r.offset(), r.timestamp(), bytes(r.key()), bytes(r.value()),
                        Arrays.stream(r.headers()).map(h -> new Pair(h.key(), h.value())).toList()));
            }
        }
        return entries;
    }

    static byte[] bytes(ByteBuffer buffer) {
        return Utils.toNullableArray(buffer);
    }

    public long milliseconds() {
        return now;
    }

    public long nanoseconds() {
        return now * 1_000_000;
    }

    public void sleep(long ms) {}
}
