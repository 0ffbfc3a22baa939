package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
)

// target is what a PATH argument names: a partition, a data directory, or a topic in one.
type target struct {
	dataDir    string   // empty for a lone partition
	topics     []string // those that have a file of their own
	only       []string // the topic named, if one was
	partitions []string // paths
}

func (t target) empty() bool { return len(t.partitions)+len(t.topics) == 0 }

// partitionDir matches a partition's name in a data directory.
var partitionDir = regexp.MustCompile(`^(.+)-\d+$`)

// brokerMetadata is laid out as a topic, but a repair there would wreck the broker.
const brokerMetadata = "__cluster_metadata"

var errNoTarget = errors.New("not a partition, a topic, or a data directory that has any")

// resolve takes a bare name for what is here or under --dir, and refuses one that is
// both. With no argument it takes the data directory.
func (a *app) resolve(args []string) (target, error) {
	if len(args) == 0 {
		if a.dir == "" {
			return target{}, errNoDir
		}
		return find(a.dir)
	}
	name := args[0]
	here, hereErr := find(name)
	if a.dir == "" || filepath.Base(name) != name || name == "." || !filepath.IsLocal(name) || sameFile(a.dir, ".") {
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

// find looks only at names, so it reaches what is too damaged to open, and a broker's
// directory that holds some of a topic's partitions. A topic's path is DIR/TOPIC.
func find(path string) (target, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return target{}, err
	case err == nil && info.IsDir():
		if isPartition(path) {
			return target{partitions: []string{path}}, nil
		} else if found, err := survey(path, nil); err != nil || !found.empty() {
			return found, err
		}
	}
	found, err := survey(filepath.Dir(path), []string{filepath.Base(path)})
	switch {
	case !found.empty(), info == nil && err != nil:
		return found, err
	case info != nil && !info.IsDir():
		return target{}, fmt.Errorf("%s is a file; name its directory, %s", path, filepath.Dir(path))
	}
	return target{}, fmt.Errorf("%s is %w", path, errNoTarget)
}

func sameFile(path, other string) bool {
	a, errA := os.Stat(path)
	b, errB := os.Stat(other)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func survey(dataDir string, only []string) (target, error) {
	found := target{dataDir: dataDir, only: only}
	wanted := func(topic string) bool {
		return topic != brokerMetadata && (only == nil || slices.Contains(only, topic))
	}
	entries, err := os.ReadDir(dataDir)
	for _, entry := range entries {
		path := filepath.Join(dataDir, entry.Name())
		if name, ok := strings.CutSuffix(entry.Name(), sidefile.TopicSuffix); ok && wanted(name) {
			found.topics = append(found.topics, name)
		} else if parts := partitionDir.FindStringSubmatch(entry.Name()); parts != nil && wanted(parts[1]) && isPartition(path) {
			found.partitions = append(found.partitions, path)
		}
	}
	return found, err
}

// isPartition takes a directory that cannot be listed for one, so that it is not passed over.
func isPartition(path string) bool {
	entries, err := os.ReadDir(path)
	return errors.Is(err, fs.ErrPermission) || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		_, _, isSegment := segment.ParseName(entry.Name())
		return isSegment && !entry.IsDir() && filepath.Ext(entry.Name()) != sidefile.TopicSuffix || entry.Name() == sidefile.CheckpointName
	})
}
