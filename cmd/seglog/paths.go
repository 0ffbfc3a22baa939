package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// target is what a PATH argument names: a partition, a data directory, or a topic in one.
type target struct {
	dataDir    string   // empty for a lone partition
	topics     []string // the topics that have a metadata file
	only       []string // the topic named, if one was
	partitions []string // paths
}

func (t target) empty() bool { return len(t.partitions)+len(t.topics) == 0 }

// topicNames returns the topics that have a metadata file or a partition, sorted.
func (t target) topicNames() []string {
	if t.dataDir == "" {
		return nil
	}
	names := slices.Clone(t.topics)
	for _, path := range t.partitions {
		names = append(names, topicOf(path))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func topicOf(partitionPath string) string {
	return partitionDir.ReplaceAllString(filepath.Base(partitionPath), "$1")
}

// partitionDir matches a partition's name in a data directory.
var partitionDir = regexp.MustCompile(`^(.+)-\d+$`)

// brokerMetadata is KRaft's metadata log. It looks like a topic, but repairing it would break the broker.
const brokerMetadata = "__cluster_metadata"

var errNoTarget = errors.New("not a partition, a topic, or a data directory that has any")

// resolve finds what a PATH argument names. A bare name is looked up in the current
// directory and under --dir, and is an error if both have it. With no argument,
// the target is the data directory.
func (a *app) resolve(args []string) (target, error) {
	if len(args) == 0 {
		if a.dir == "" {
			return target{}, errNoDir
		}
		return find(a.dir)
	}
	name := args[0]
	here, hereErr := find(name)
	isBareName := filepath.Base(name) == name && name != "." && filepath.IsLocal(name)
	if !isBareName || a.dir == "" || sameFile(a.dir, ".") {
		return here, hereErr
	}
	inDir := filepath.Join(a.dir, name)
	there, thereErr := find(inDir)
	switch {
	case hereErr == nil && thereErr == nil:
		return target{}, fmt.Errorf("%s is both here and in the data directory; write ./%[1]s or %s", name, inDir)
	case thereErr == nil, errors.Is(hereErr, errNoTarget) && !errors.Is(thereErr, errNoTarget):
		return there, thereErr
	}
	return here, hereErr
}

// find classifies path by file names alone. It therefore works on a partition that is too
// damaged to open, and on a broker's directory that holds only some of a topic's
// partitions. A topic's path is DIR/TOPIC.
func find(path string) (target, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return target{}, err
	case err == nil && info.IsDir():
		if isPartition(path) {
			return target{partitions: []string{path}}, nil
		} else if found, err := scanDataDir(path, nil); err != nil || !found.empty() {
			return found, err
		}
	}
	found, err := scanDataDir(filepath.Dir(path), []string{filepath.Base(path)})
	switch {
	case !found.empty(), info == nil && err != nil:
		return found, err
	case info != nil && !info.IsDir():
		if err := checkNotRedpandas(path); err != nil {
			return target{}, err
		}
		return target{}, fmt.Errorf("%s is a file; name its directory, %s", path, filepath.Dir(path))
	}
	return target{}, cmp.Or(checkHoldsNoRedpanda(path), fmt.Errorf("%s is %w", path, errNoTarget))
}

func checkNotRedpandas(file string) error {
	return segfile.CheckNotRedpandas(vfs.At(filepath.Dir(file)), filepath.Base(file))
}

// checkHoldsNoRedpanda looks as deep as Redpanda's segments lie in its data directory, which
// is in kafka/TOPIC/PARTITION.
func checkHoldsNoRedpanda(dir string) error {
	for depth := range 4 {
		files, _ := fs.Glob(os.DirFS(dir), strings.Repeat("*/", depth)+"*-v*.log") // the pattern is valid
		for _, file := range files {
			if err := checkNotRedpandas(filepath.Join(dir, file)); err != nil {
				return err
			}
		}
	}
	return nil
}

func sameFile(path, other string) bool {
	a, errA := os.Stat(path)
	b, errB := os.Stat(other)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func scanDataDir(dataDir string, only []string) (target, error) {
	found := target{dataDir: dataDir, only: only}
	wanted := func(topic string) bool {
		return topic != brokerMetadata && (only == nil || slices.Contains(only, topic))
	}
	entries, err := vfs.At(dataDir).ListWithoutSystemFiles()
	for _, entry := range entries {
		path := filepath.Join(dataDir, entry)
		if name, ok := strings.CutSuffix(entry, sidefile.TopicSuffix); ok && wanted(name) {
			found.topics = append(found.topics, name)
		} else if parts := partitionDir.FindStringSubmatch(entry); parts != nil && wanted(parts[1]) && isPartition(path) {
			found.partitions = append(found.partitions, path)
		}
	}
	return found, err
}

// isPartition reports whether a directory has a segment file or a checkpoint. One that we
// may not list counts too, so that the command reports the error and does not skip it.
func isPartition(path string) bool {
	entries, err := os.ReadDir(path)
	return errors.Is(err, fs.ErrPermission) || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		_, _, hasSegmentName := segment.ParseName(entry.Name())
		isSegmentFile := hasSegmentName && !entry.IsDir() && filepath.Ext(entry.Name()) != sidefile.TopicSuffix
		return isSegmentFile || entry.Name() == sidefile.CheckpointName
	})
}
