package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// Restore makes a topic again from the store in its partitions' options, as
// partition.Restore does each partition: it has its partitioner, its overrides and
// its groups, and ends after the last segments that were uploaded. Where the topic
// was itself a copy, a partition that had published nothing comes from its source.
//
// If the store has several topics of that name, the error lists them, each as
// "name/ID"; give one of those. If it has none, or the topic needs objects that a
// Delete in this directory has yet to remove, the error is ErrNotFound. After a
// failure or a crash the topic is absent.
func (d *Dir) Restore(ctx context.Context, name string) (*Topic, error) {
	t, err := d.restore(ctx, name)
	return t, opError("restore topic", name, err)
}

func (d *Dir) restore(ctx context.Context, choice string) (*Topic, error) {
	name, id, _ := strings.Cut(choice, "/")
	if err := errors.Join(d.writable(), checkName(name)); err != nil {
		return nil, err
	}
	files, err := d.beginRestore(name)
	if err != nil {
		return nil, err
	}
	// Every request comes before the lock, which opening any topic needs.
	found, err := d.findArchives(ctx, name, 0, name+"-")
	if err != nil {
		return nil, err
	}
	e, err := chooseTopic(name, id, found)
	if err != nil {
		return nil, err
	}
	archives := make([]*cold.RemoteManifest, e.Partitions)
	err = inParallel(0, e.Partitions, func(n int) (err error) {
		own, err := d.findArchives(ctx, name, n, partitionName(name, n)+"/")
		if err == nil {
			archives[n], err = tracePartition(e, n, own, slices.Concat(found, own))
		}
		if err == nil && archives[n] != nil {
			err = checkNotOwed(archives[n], files)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	d.admin.Lock()
	defer d.admin.Unlock()
	e.Keyed = true // as it may have become since
	e.Source, e.Copied = e.ID, e.Partitions
	err = d.add(name, e, e.Partitions, func(n int) error {
		if archives[n] == nil { // it never had a pass, so it uploaded nothing
			return d.createPartition(name, n, nil)
		}
		_, err := partition.Restore(ctx, cold.Prefetched(archives[n]), archives[n].Prefix.String(), d.catalog.partitionPath(name, n))
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.topicLocked(name)
}

// beginRestore returns the directory's files, with every purge that a topic of the
// name has left owed. It looks before the store is read, as a purge may end meanwhile.
func (d *Dir) beginRestore(name string) ([]string, error) {
	d.admin.Lock()
	defer d.admin.Unlock()
	e, err := d.catalog.read(name)
	if err = cmp.Or(d.writable(), err); err != nil {
		return nil, err
	} else if e.Partitions > 0 {
		return nil, ErrExists
	}
	if _, err := d.catalog.sweep(name); err != nil {
		return nil, err
	}
	return vfs.List(string(d.catalog))
}

// checkNotOwed refuses an archive if the next pass would delete it, or what it inherits.
func checkNotOwed(a *cold.RemoteManifest, files []string) error {
	owners := map[[16]byte]bool{a.Prefix.ID: true}
	for i := range a.Entries {
		owners[a.Entries[i].Owner] = true
	}
	for id := range owners {
		if slices.Contains(files, purgeName(id, purgeSuffix)) || slices.Contains(files, purgeName(id, purgedSuffix)) {
			return fmt.Errorf("%w: %v was deleted from this directory, and the next pass deletes its objects", ErrNotFound, cold.Prefix{Label: a.Prefix.Label, ID: id})
		}
	}
	return nil
}

// archived is a partition in a store, and what it knew of its topic, if anything.
type archived struct {
	*cold.RemoteManifest
	topic entry
}

// findArchives returns a topic's partitions under a prefix of one partition's store, oldest first.
func (d *Dir) findArchives(ctx context.Context, name string, n int, prefix string) (found []archived, err error) {
	store := d.opts.forPartition(name, n).Tier
	if store == nil {
		return nil, errors.New("there is no store to restore from; set Options.Defaults.Tier (--tier)")
	}
	all, err := cold.Store{Tier: store}.RemoteManifests(ctx, prefix, func(label string) bool {
		topic, _, ok := parsePartitionName(label)
		return ok && topic == name
	})
	for _, a := range all {
		var e entry
		if len(a.TopicMetadata) > 0 {
			var err error
			if e, err = decodeEntry("the archive of "+a.Prefix.String(), a.TopicMetadata); err != nil {
				return nil, err
			} else if e.Partitions == 0 {
				return nil, fmt.Errorf("%w in the archive of %v: it does not describe a topic", partition.ErrCorrupt, a.Prefix)
			}
		}
		found = append(found, archived{a, e})
	}
	slices.SortFunc(found, func(a, b archived) int {
		return cmp.Or(cmp.Compare(a.topic.Partitions, b.topic.Partitions), cmp.Compare(a.Time, b.Time))
	})
	return found, err
}

// chooseTopic returns the latest entry of the one topic that has an ID, or any ID.
func chooseTopic(name, id string, found []archived) (entry, error) {
	latest := map[string]archived{}
	for _, a := range found {
		if a.topic.ID != "" && (id == "" || id == a.topic.ID) {
			latest[a.topic.ID] = a
		}
	}
	var choices strings.Builder
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		a := latest[id]
		if len(latest) == 1 {
			return a.topic, nil
		}
		fmt.Fprintf(&choices, "\n  %s/%s has %d partitions as of %s", name, id, a.topic.Partitions, time.UnixMilli(a.Time).UTC().Format(time.RFC3339))
	}
	if len(latest) == 0 {
		return entry{}, fmt.Errorf("%w in the store", ErrNotFound)
	}
	return entry{}, fmt.Errorf("the store has %d topics of that name; give one of these:%s", len(latest), &choices)
}

// tracePartition is choosePartition among own, but where a copy's partition has
// published nothing, it goes on to the topic that was copied, which it finds in all.
func tracePartition(e entry, n int, own, all []archived) (*cold.RemoteManifest, error) {
	for range all { // so a cycle ends
		if a, err := choosePartition(e.ID, own); a != nil || err != nil || n >= e.Copied {
			return a, err
		}
		i := slices.IndexFunc(all, func(a archived) bool { return a.topic.ID != "" && a.topic.ID == e.Source })
		if i < 0 {
			break
		}
		e = all[i].topic
	}
	return nil, fmt.Errorf("partition %d is a copy that never reached the store, and the topic that it was copied from is not there; restore the other partitions one by one", n)
}

// choosePartition returns the latest archive of a topic's partition, or nil. One that
// has published only while opened by itself does not say whose it is.
func choosePartition(id string, found []archived) (*cold.RemoteManifest, error) {
	for _, a := range slices.Backward(found) {
		if a.topic.ID == id {
			return a.RemoteManifest, nil
		}
	}
	switch unclaimed := slices.DeleteFunc(slices.Clone(found), func(a archived) bool { return a.topic.ID != "" }); {
	case len(unclaimed) == 0:
		return nil, nil
	case len(found) == 1:
		return found[0].RemoteManifest, nil
	default:
		return nil, fmt.Errorf("the store does not say whether %v is of this topic; restore the partitions one by one", unclaimed[0].Prefix)
	}
}
