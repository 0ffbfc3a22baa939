package topic

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/seglog/seglog/internal/settings"
)

// With these limits the longest directory name, "<topic>-<partition>", is 255 bytes.
const maxName, maxPartitions = 249, settings.MaxPartitions

var legalName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// checkName applies Kafka's rules, under which no name can hold a path.
func checkName(name string) error {
	isDots := name == "." || name == ".."
	if !legalName.MatchString(name) || len(name) > maxName || isDots {
		return fmt.Errorf(`%w; use 1 to %d of A-Z a-z 0-9 . _ -, and not "." or ".."`, ErrName, maxName)
	} else if name == "__cluster_metadata" { // laid out as a partition, but retention there would destroy the broker's metadata
		return fmt.Errorf("%w; Kafka reserves it for its controller's log", ErrName)
	}
	return nil
}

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
