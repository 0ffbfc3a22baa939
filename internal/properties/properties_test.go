package properties_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/properties"
	"github.com/seglog/seglog/internal/settings"
)

func TestWaysToWriteASetting(t *testing.T) {
	for _, content := range []string{
		"retention.ms=7d", "retention.ms : 7d \r\n", "\ufeff\t retention.ms   7d\r", "retention.ms = \\\n   7\\\r\n d\\",
		"# a comment \\\nretention.ms=7d\n! another\n", `retention\.ms=\u0037d`, "retention.ms=7d\nretention.ms=7d",
		"retention.ms\u00a0=\u00a07d", "\xfe\xff\x00r\x00e\x00t\x00e\x00n\x00t\x00i\x00o\x00n\x00.\x00m\x00s\x00=\x007\x00d",
	} {
		file, err := properties.Parse([]byte(content), nil)
		require.NoError(t, err, content)
		require.Equal(t, properties.File{Settings: map[string]string{"retention.ms": "7d"}}, file, content)
	}
}

func TestKeysThatDoNotApplyAreListed(t *testing.T) {
	file, err := properties.Parse([]byte("log.dirs=C:\\\\users\\\\\nnum.partitions=4\nflush.ms=1\nflush.ms=2\ncompression.type=ZSTD\nbare\n"), nil)
	require.NoError(t, err)
	require.Equal(t, properties.File{
		Settings: map[string]string{"compression.type": "ZSTD"}, Partitions: 4, Ignored: []string{"log.dirs", "flush.ms", "bare"},
	}, file)
}

func TestWhatIsAmbiguousIsRefused(t *testing.T) {
	for content, cause := range map[string]string{
		"\nretention.ms=1\nlog.retention.ms=2":      "line 3.*disagrees with .line 2",
		"retention.ms=5 # five":                     "line 1.*whole number",
		"a=\\\n b\nretention.bytes=1,000":           "line 3.*whole number",
		"retention.ms=":                             "line 1",
		"Log.Retention.Hours=1":                     "line 1.*write log.retention.hours",
		"KAFKA_LOG_RETENTION_HOURS=1":               "line 1.*write log.retention.hours",
		"log.dirs=C:\\kafka\\\nlog.retention.ms=-1": "line 1.*log.retention.ms is part of this value",
		"export retention.ms=1":                     "line 1.*retention.ms is part of this value",
		"log.cleanup.policy=compact;delete":         "line 1.*compact,delete",
		"log.cleaner.min.cleanable.ratio=0,5":       "line 1.*decimal point",
		"message.max.bytes=2147483648":              "line 1.*0 to 268435456",
		"num.partitions=0":                          "line 1.*1 or more",
		"num.partitions=1\nnum.partitions=2":        "line 2.*earlier line",
		"a\x00=\x001\x00":                           "UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00":             "UTF-32",
		"\x00\x00\xfe\xff\x00\x00\x00a":             "UTF-32",
	} {
		_, err := properties.Parse([]byte(content), nil)
		require.Error(t, err, content)
		require.Regexp(t, cause, err.Error())
	}
}

// The ranges are those that Kafka 4.4's KafkaConfig accepts, and 4.0's for log.segment.bytes.
func TestEveryValueThatABrokerAcceptsLoads(t *testing.T) {
	for name, limits := range map[string][2]int64{
		"log.retention.ms": {math.MinInt64, math.MaxInt64}, "log.retention.bytes": {math.MinInt64, math.MaxInt64},
		"log.retention.minutes": {math.MinInt32, math.MaxInt32}, "log.retention.hours": {math.MinInt32, math.MaxInt32},
		"log.local.retention.ms": {-2, math.MaxInt64}, "log.local.retention.bytes": {-2, math.MaxInt64},
		"log.retention.check.interval.ms": {1, math.MaxInt64}, "log.segment.bytes": {14, math.MaxInt32},
		"log.roll.ms": {1, math.MaxInt64}, "log.roll.hours": {1, math.MaxInt32},
		"log.index.size.max.bytes": {4, math.MaxInt32}, "log.index.interval.bytes": {0, math.MaxInt32},
		"message.max.bytes": {0, math.MaxInt32}, "num.partitions": {1, math.MaxInt32},
		"log.message.timestamp.before.max.ms": {0, math.MaxInt64}, "log.message.timestamp.after.max.ms": {0, math.MaxInt64},
	} {
		for _, value := range []int64{limits[0], limits[0] + 1, limits[1] - 1, limits[1]} {
			file, err := properties.Parse(fmt.Appendf(nil, "%s=%d", name, value), nil)
			require.NoError(t, err)
			require.Empty(t, file.Ignored)
			level, err := settings.Parse(settings.Properties(file.Settings))
			require.NoError(t, err)
			values := settings.Resolve(level)
			require.NoError(t, values.Check())
			require.LessOrEqual(t, file.Partitions, settings.MaxPartitions)
		}
	}
}

func TestAnAdjustedValueIsReported(t *testing.T) {
	type values = map[string]string
	for content, want := range map[string]values{
		"message.max.bytes=2147483647":                        {"message.max.bytes": "268435456"},
		"log.retention.ms=-5":                                 {"log.retention.ms": "-1"},
		"log.retention.hours=-5":                              {"log.retention.hours": "-1"},
		"log.index.size.max.bytes=4":                          {"log.index.size.max.bytes": "12"},
		"log.cleanup.policy=\nlog.retention.ms=1":             {"retention.ms": "-1", "retention.bytes": "-1"},
		"log.local.retention.ms=-1\nlog.retention.hours=1":    {"log.local.retention.ms": "3600000", "log.retention.hours": "1"},
		"log.local.retention.bytes=9\nlog.retention.bytes=08": {"log.local.retention.bytes": "8", "log.retention.bytes": "08"},
		"num.partitions=100001":                               {},
	} {
		file, err := properties.Parse([]byte(content), nil)
		require.NoError(t, err, content)
		require.Equal(t, want, file.Settings)
		require.Len(t, file.Adjusted, 1, content)
		name, _, _ := strings.Cut(content, "=")
		require.Contains(t, file.Adjusted[0], "(line 1) "+name)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a\\ b : \\u00e9\\\n c\n=\nretention.ms 1\n\\")
	f.Fuzz(func(t *testing.T, content string) {
		file, _ := properties.Parse([]byte(content), nil)
		for _, key := range file.Ignored {
			require.NotContains(t, file.Settings, key)
		}
	})
}
