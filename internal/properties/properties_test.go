package properties_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/properties"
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
		"log.cleanup.policy=compact":                "line 1.*does not compact",
		"num.partitions=0":                          "line 1.*1 or more",
		"num.partitions=1\nnum.partitions=2":        "line 2.*earlier line",
		"a\x00=\x001\x00":                           "UTF-16",
		"\xff\xfea\x00\x00\xd8":                     "UTF-16",
	} {
		_, err := properties.Parse([]byte(content), nil)
		require.Error(t, err, content)
		require.Regexp(t, cause, err.Error())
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
