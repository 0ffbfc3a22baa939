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

// target is what a PATH argument names: a partition, a data directory, or a topic
// in the one that --dir names.
type target struct {
	dataDir    string   // empty for a lone partition
	topics     []string // those that have a file of their own
	only       []string // the topic named, if one was
	partitions []string // paths
}

// partitionDir matches a partition's name in a data directory.
var partitionDir = regexp.MustCompile(`^(.+)-\d+$`)

// resolve looks only at names, so it reaches what is too damaged to open, and a
// broker's directory that holds some of a topic's partitions. With no argument it
// takes the data directory.
func (a *app) resolve(args []string) (target, error) {
	if len(args) == 0 {
		if a.dir == "" {
			return target{}, errNoDir
		}
		args = []string{a.dir}
	}
	path := args[0]
	info, err := os.Stat(path)
	var found target
	switch inDir := filepath.Join(a.dir, path); {
	case err == nil && !info.IsDir():
		return found, fmt.Errorf("%s is a file; name its directory, %s", path, filepath.Dir(path))
	case err == nil && isPartition(path):
		return target{partitions: []string{path}}, nil
	case err == nil:
		found, err = survey(path, nil)
	case !errors.Is(err, fs.ErrNotExist) || a.dir == "" || filepath.Base(path) != path:
	case isPartition(inDir):
		return target{partitions: []string{inDir}}, nil
	default:
		found, err = survey(a.dir, args[:1])
	}
	if err == nil && len(found.partitions)+len(found.topics) == 0 {
		err = fmt.Errorf("%s is not a partition, a topic, or a data directory that has any", path)
	}
	return found, err
}

func survey(dataDir string, only []string) (target, error) {
	found := target{dataDir: dataDir, only: only}
	wanted := func(topic string) bool { return only == nil || slices.Contains(only, topic) }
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
