// Package export lays a topic's records out in the log directory of a stopped
// Kafka broker, which then serves them at the same offsets.
//
// A KRaft broker treats a partition directory that it did not create as stray, so the
// topic must have been created there first, and be empty. Only .log files are written:
// the broker indexes a segment that has no index when it starts.
package export

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

// ErrNoTopic means that the broker does not have the topic with as many partitions.
var ErrNoTopic = errors.New("the broker lacks the topic")

// markerSuffix names a directory that exists while an export is under way. A
// broker refuses to start beside a directory that is not a partition's, so it can
// never serve half an export, nor add records that the next attempt would remove.
const markerSuffix = "-seglog-export-unfinished"

// Topic exports partitions, in the order of their numbers, to the broker's topic
// of that name in logDir. It exports all of them or none. progress is called with
// the size of each finished segment. Nothing may change the partitions meanwhile.
func Topic(ctx context.Context, logDir, topic string, partitions []*partition.Partition, progress func(bytes int64)) error {
	if isBrokers, err := vfs.At(filepath.Join(logDir, "meta.properties")).Exists(); err != nil {
		return err
	} else if !isBrokers {
		return fmt.Errorf("%s has no meta.properties, so it is not a broker's log directory; name one of its log.dirs", logDir)
	}
	lock, err := vfs.At(filepath.Join(logDir, ".lock")).LockSilently()
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%s: %w by a Kafka broker; stop it first", logDir, partition.ErrLocked)
	} else if err != nil {
		return err
	}
	defer lock.Close()

	marker := filepath.Join(logDir, fmt.Sprintf("%.200s.%x%s", topic, xxhash.Sum64String(topic), markerSuffix))
	resumed, err := vfs.At(marker).Exists()
	if err != nil {
		return err
	}
	dirs, err := findEmpty(logDir, topic, len(partitions), resumed)
	if err != nil {
		return err
	}
	if err := vfs.At(marker).MakeDir(); err != nil {
		return err
	}

	err = emptyAll(dirs)
	for i := 0; i < len(dirs) && err == nil; i++ {
		err = exportPartition(ctx, partitions[i], dirs[i], progress)
	}
	if err != nil {
		if undoErr := emptyAll(dirs); undoErr != nil {
			return fmt.Errorf("%w; the broker will not start until the export is run again: %w", err, undoErr)
		}
	}
	return errors.Join(err, vfs.At(marker).Remove(), vfs.At(logDir).SyncDir())
}

// findEmpty returns the broker's directories for the topic. They must never have
// held a record, unless an interrupted export put it there.
func findEmpty(logDir, topic string, n int, resumed bool) ([]string, error) {
	all, err := vfs.At(logDir).List()
	if err != nil {
		return nil, err
	}
	held := 0
	for _, name := range all {
		suffix, ofTopic := strings.CutPrefix(name, topic+"-")
		isNumber := suffix != "" && strings.Trim(suffix, "0123456789") == ""
		if ofTopic && isNumber {
			held++
		}
	}
	if held != n {
		return nil, fmt.Errorf("%w: %s holds %d partitions of %s, and the export needs exactly %d", ErrNoTopic, logDir, held, topic, n)
	}
	var dirs []string
	for i := range n {
		dir := filepath.Join(logDir, topic+"-"+strconv.Itoa(i))
		names, err := vfs.At(dir).List()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w: %s is missing, so another broker or log directory has that partition", ErrNoTopic, dir)
		} else if err != nil {
			return nil, err
		}
		if !slices.Contains(names, "partition.metadata") {
			return nil, fmt.Errorf("%w: %s has no partition.metadata, so the broker would treat it as stray", ErrNoTopic, dir)
		}
		for _, name := range names {
			if base, kind, _ := segment.ParseName(name); kind == segment.Log && !resumed {
				if info, err := vfs.At(filepath.Join(dir, name)).Stat(); err != nil {
					return nil, err
				} else if base > 0 || info.Size > 0 {
					return nil, fmt.Errorf("%s has taken records, which an export would replace; create a new topic for it: %w", dir, fs.ErrExist)
				}
			}
		}
		dirs = append(dirs, dir)
	}
	return dirs, nil
}

// emptyAll removes segments, and what Kafka derived from them.
func emptyAll(dirs []string) error {
	for _, dir := range dirs {
		names, err := vfs.At(dir).List()
		for _, name := range names {
			if _, _, ok := segment.ParseName(name); ok || strings.HasPrefix(name, "leader-epoch-checkpoint") {
				err = errors.Join(err, vfs.At(filepath.Join(dir, name)).Remove())
			}
		}
		if err := errors.Join(err, vfs.At(dir).SyncDir()); err != nil {
			return err
		}
	}
	return nil
}

func exportPartition(ctx context.Context, from *partition.Partition, dir string, progress func(int64)) error {
	to, start, end := segment.Dir{Path: dir}, from.StartOffset(), from.EndOffset()
	for _, s := range from.Segments() {
		offsets := partition.Range{From: max(s.BaseOffset, start), To: min(s.NextOffset, end)}
		if offsets.From < offsets.To {
			if err := exportSegment(ctx, from, s, offsets, to); err != nil {
				return err
			}
		}
		progress(s.Bytes)
	}
	// End with an empty segment. Its name gives the broker the log end offset, even if the
	// log ends in a gap.
	if err := vfs.At(to.File(end, segment.Log)).WriteFile(strings.NewReader("")); err != nil {
		return err
	}
	return vfs.At(dir).SyncDir()
}
