package peers

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
)

// Kafka's UnifiedLog is timed inside its JVM, with no broker or network, so it has no
// adapter. An append is one write call and survives a kill; a roll syncs in the background.
// It is handed a batch that is already encoded, as a producer does that work, but checks
// its CRC and walks its records, as for any client. A replay does what a consumer adds to
// a fetch: it reads the bytes, checks each CRC and decodes each record.

// warmUps come before the one uncounted pass that every log gets, for the JIT compiler.
func warmUps() int { return scaled(2) }

func kafkaLoad(w workload, dir string) kafkatest.Load {
	return kafkatest.Load{
		Dir: filepath.Join(dir, "bench-0"), SegmentBytes: segmentBytes,
		ValueBytes: w.valueBytes, Batch: w.batch, Records: w.records,
	}
}

func kafkaAppend(b *testing.B, w workload) {
	jvm := kafkatest.StartStopwatch(b)
	for range warmUps() {
		inEmptyDir(b, func(dir string) { jvm.Append(kafkaLoad(w, dir)) })
	}
	sum := bursts(b, func(dir string, sum *appendMeter) {
		appending, syncing := jvm.Append(kafkaLoad(w, dir))
		sum.appending.elapsed += appending
		sum.syncing.elapsed += syncing
	})
	reportRate(b, "records/s", b.N*w.records, sum.appending.elapsed)
	sum.reportSynced(b, b.N*w.records)
}

func kafkaReplay(b *testing.B, w workload, owned bool) {
	jvm, load := kafkatest.StartStopwatch(b), kafkaLoad(w, b.TempDir())
	jvm.Append(load)
	for range warmUps() + 1 {
		jvm.Replay(load, owned)
	}
	var elapsed time.Duration
	for b.Loop() {
		elapsed += jvm.Replay(load, owned)
	}
	reportRate(b, "records/s", b.N*w.records, elapsed)
}
