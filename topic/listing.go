package topic

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/vfs"
)

// A listing of the data directory costs as much as there are partitions, so a call about one
// topic avoids it. The writer, which makes the changes, keeps a nameIndex. Any catalog reuses
// a listing for up to a second, if the directory has not changed.

type cachedListing = atomic.Pointer[listing]

type listing struct {
	files   []string
	version vfs.Version
	at      time.Time
}

// list returns the sorted names in the directory, which the caller must not change.
func (c catalog) list() ([]string, error) {
	version, at := c.root.DirVersion(), time.Now()
	files, err := c.root.List()
	if err == nil {
		c.listing.Store(&listing{files, version, at})
	} else if errors.Is(err, fs.ErrNotExist) { // deleted, and so empty
		return nil, nil
	}
	return files, err
}

// listCheaply is list for a call about one topic.
func (c catalog) listCheaply() ([]string, error) {
	if last := c.listing.Load(); last != nil && time.Since(last.at) < time.Second && last.version.Same(c.root.DirVersion()) {
		return last.files, nil
	}
	return c.list()
}

// names returns the topic names that have a .topic file or a partition directory, sorted.
func (c catalog) names() ([]string, error) { return c.namesIn(func(string) bool { return true }) }

// namesIn is names for only the files that are wanted. It adds the names to the index.
func (c catalog) namesIn(wanted func(file string) bool) ([]string, error) {
	files, err := c.list()
	if err == nil && len(files) == 0 {
		err = c.checkExists()
	}
	found := map[string]bool{}
	for _, file := range files {
		if !wanted(file) {
			continue
		}
		name, ok := strings.CutSuffix(file, metadataSuffix)
		if !ok || checkName(name) != nil {
			name, _, ok = parsePartitionName(file)
		}
		if ok && !found[name] && !vfs.IsSystemFile(file, files) {
			found[name] = true
			c.index.add(name)
		}
	}
	return slices.Sorted(maps.Keys(found)), err
}

// indexSimilarTo adds to the index what a call about one topic needs to know.
func (c catalog) indexSimilarTo(name string) error {
	key := fold(name)
	_, err := c.namesIn(func(file string) bool { return len(file) > len(key) && fold(file[:len(key)]) == key })
	return err
}

// partitionNumbers returns the numbers of the directories that are named as a topic's
// partitions, in ascending order.
func (c catalog) partitionNumbers(name string) (numbers []int, err error) {
	if c.index.lacks(name) {
		// Someone may have put the topic here since the index was made.
		if exists, err := c.partitionDir(name, 0).Exists(); !exists {
			return nil, err
		}
	}
	files, err := c.listCheaply()
	prefix := name + "-"
	for i, _ := slices.BinarySearch(files, prefix); i < len(files) && strings.HasPrefix(files[i], prefix); i++ {
		if topic, n, ok := parsePartitionName(files[i]); ok && topic == name {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// otherCaseError means that a disk which ignores case has found one topic under the name of another.
type otherCaseError struct{ stored string }

func (e *otherCaseError) Error() string {
	return fmt.Sprintf("%v; there is a topic %q, and names are case-sensitive", ErrNotFound, e.stored)
}

func (e *otherCaseError) Unwrap() error { return ErrNotFound }

// checkSpelling fails with an *otherCaseError if the .topic file that was found for a name
// belongs to a topic whose name differs in case.
func (c catalog) checkSpelling(name string) error {
	path := c.metadataPath(name)
	if slices.Equal(c.index.similarTo(name), []string{name}) {
		return nil
	}
	if ignoresCase, err := c.join(strings.ToUpper(path.Base())).Exists(); !ignoresCase {
		return err
	}
	files, err := c.listCheaply()
	if _, found := slices.BinarySearch(files, path.Base()); found || err != nil {
		return err
	}
	for _, file := range files {
		if strings.EqualFold(file, path.Base()) && file[:len(name)] != name {
			return &otherCaseError{file[:len(name)]}
		}
	}
	return nil
}

// checkNoCollision fails with ErrExists if another topic has a name that Kafka takes for this one.
func (c catalog) checkNoCollision(name string) error {
	for _, other := range c.index.similarTo(name) {
		if other != name && collide(name, other) && c.has(other) {
			return fmt.Errorf("topic %q %w, and Kafka treats . and _ as the same", other, ErrExists)
		}
	}
	return nil
}

// has reports whether there is a topic of that name. A damaged topic is still a topic.
func (c catalog) has(name string) bool {
	md, err := c.read(name)
	return md.Partitions > 0 || err != nil && !errors.Is(err, ErrNotFound)
}

// nameIndex holds each name that the writer has listed or stored, and not deleted since.
// Not all of them need be topics. A nil index knows nothing.
type nameIndex struct {
	mu    sync.Mutex
	names map[string][]string // by folded name
}

func (x *nameIndex) similarTo(name string) []string {
	if x == nil {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clone(x.names[fold(name)])
}

func (x *nameIndex) lacks(name string) bool {
	return x != nil && !slices.Contains(x.similarTo(name), name)
}

func (x *nameIndex) add(name string) { x.set(name, true) }

func (x *nameIndex) remove(name string) { x.set(name, false) }

func (x *nameIndex) set(name string, present bool) {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	key := fold(name)
	similar := slices.DeleteFunc(x.names[key], func(other string) bool { return other == name })
	if present {
		similar = append(similar, name)
	}
	x.names[key] = similar
	if len(similar) == 0 {
		delete(x.names, key)
	}
}
