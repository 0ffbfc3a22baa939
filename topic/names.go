package topic

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/seglog/seglog/internal/settings"
)

// With these limits the longest directory name, "<topic>-<partition>", is 255 bytes.
const maxName, maxPartitions = 249, settings.MaxPartitions

var legalName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// deviceName matches the topic names whose .topic file Windows would take for a device.
var deviceName = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)`)

// checkName applies Kafka's rules, under which no name can hold a path, and the system's.
func checkName(name string) error {
	isDots := name == "." || name == ".."
	switch {
	case !legalName.MatchString(name) || len(name) > maxName || isDots:
		return fmt.Errorf(`%w; use 1 to %d of A-Z a-z 0-9 . _ -, and not "." or ".."`, ErrName, maxName)
	case name == "__cluster_metadata": // laid out as a partition, but retention there would destroy the broker's metadata
		return fmt.Errorf("%w; Kafka reserves it for its controller's log", ErrName)
	case runtime.GOOS == "windows" && deviceName.MatchString(name):
		return fmt.Errorf("%w; Windows reserves it for a device, also with a dot and more after it", ErrName)
	}
	return nil
}

// fold gives the same result for names that Kafka, or a disk that ignores case, would confuse.
func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, ".", "_")) }

// collide reports whether two names differ only in "." and "_", which Kafka refuses.
func collide(a, b string) bool {
	return strings.ReplaceAll(a, ".", "_") == strings.ReplaceAll(b, ".", "_")
}

func checkCount(n int) error {
	if n < 1 || n > maxPartitions {
		return fmt.Errorf("a topic cannot have %d partitions; choose from 1 to %d", n, maxPartitions)
	}
	return nil
}

func partitionName(topic string, n int) string { return topic + "-" + strconv.Itoa(n) }

// parsePartitionName is the inverse of partitionName.
func parsePartitionName(name string) (topic string, n int, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	n, err := strconv.Atoi(name[dash+1:])
	topic = name[:max(dash, 0)]
	validNumber := err == nil && n < maxPartitions
	return topic, n, validNumber && partitionName(topic, n) == name && checkName(topic) == nil
}
