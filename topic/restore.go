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
	"github.com/seglog/seglog/partition"
)

// Restore recreates a topic from the store in its partitions' options, by calling
// partition.Restore for each partition. The topic gets back its partitioner, its
// overrides and its groups. Each partition ends after its last uploaded segment. If the
// topic was itself made by Backup or Restore, and one of its partitions never published
// to the store, that partition is restored from the original topic.
//
// If the store has several topics of that name, the error lists them, each as
// "name/ID"; call Restore again with one of those. The error is ErrNotFound if the
// store has none, or if the topic needs objects that a Delete in this directory has yet
// to remove. After a failure or a crash the topic does not exist.
func (d *Dir) Restore(ctx context.Context, name string) (*Topic, error) {
	ctx, release := d.bind(ctx)
	defer release()
	t, err := d.restore(ctx, name)
	return t, opError("restore topic", name, d.unlessClosed(err))
}

func (d *Dir) restore(ctx context.Context, choice string) (*Topic, error) {
	name, id, _ := strings.Cut(choice, "/")
	if err := d.checkFree(name); err != nil {
		return nil, err
	}
	files, err := d.beginRestore(name)
	if err != nil {
		return nil, err
	}
	// Make all requests to the store under no lock.
	found, err := d.findRemotePartitions(ctx, name, 0, name+"-")
	if err != nil {
		return nil, err
	}
	md, err := chooseTopic(name, id, found)
	if err != nil {
		return nil, err
	}
	manifests := make([]*cold.RemoteManifest, md.Partitions)
	err = inParallel(0, md.Partitions, func(n int) (err error) {
		own, err := d.findRemotePartitions(ctx, name, n, partitionName(name, n)+"/")
		if err == nil {
			manifests[n], err = tracePartition(md, n, own, slices.Concat(found, own))
		}
		if err == nil && manifests[n] != nil {
			err = checkNoPendingPurge(manifests[n], files)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	md.Keyed = true // the topic may have taken keys after this metadata was published
	md.Source, md.Copied = md.ID, md.Partitions
	md.Owned = md.Owned || !d.opts.Defaults.Guest
	options := d.opts.configure(name, 0, md.Partitions)
	return d.add(name, md, nil, options, func(n int) error {
		if manifests[n] == nil { // retention never ran on the partition, so it uploaded nothing
			return d.createPartition(name, n, options.of(n), nil)
		}
		_, err := partition.Restore(ctx, cold.Prefetched{Manifest: manifests[n]}, manifests[n].Prefix.String(), d.catalog.partitionPath(name, n))
		return err
	})
}

// beginRestore finishes any interrupted Delete of the topic. It
// returns the directory's file names, for checkNoPendingPurge. They are listed before
// the store is read: a purge that ends after the store is read would leave no file to
// show that the objects are gone.
func (d *Dir) beginRestore(name string) ([]string, error) {
	err := d.names.with(d.ctx, name, func() error {
		_, err := d.reconcileLocked(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.catalog.root.List()
}

// checkNoPendingPurge fails if files has a purge file for the partition of the remote
// manifest a, or for a partition whose objects a refers to. The next retention run
// would delete those objects.
func checkNoPendingPurge(a *cold.RemoteManifest, files []string) error {
	owners := map[[16]byte]bool{a.Prefix.ID: true}
	for i := range a.Entries {
		owners[a.Entries[i].Owner] = true
	}
	for id := range owners {
		if slices.Contains(files, purgeName(id, purgeSuffix)) || slices.Contains(files, purgeName(id, purgedSuffix)) {
			return fmt.Errorf("%w: %v was deleted from this directory, and the next retention run deletes its objects", ErrNotFound, cold.Prefix{Label: a.Prefix.Label, ID: id})
		}
	}
	return nil
}

// remotePartition is the latest remote manifest of a partition, and the topic metadata
// in it. topic is zero if the manifest has none.
type remotePartition struct {
	*cold.RemoteManifest
	topic metadata
}

// findRemotePartitions returns the partitions of the named topic that lie under prefix
// in the store of partition n. They are sorted by the age of their topic metadata,
// oldest first: by partition count, which only grows, and then by time.
func (d *Dir) findRemotePartitions(ctx context.Context, name string, n int, prefix string) (found []remotePartition, err error) {
	store := d.opts.forPartition(name, n).Tier
	if store == nil {
		return nil, errors.New("there is no store to restore from; set Options.Defaults.Tier (--tier)")
	}
	all, err := cold.Store{Tier: store}.RemoteManifests(ctx, prefix, func(label string) bool {
		topic, _, ok := parsePartitionName(label)
		return ok && topic == name
	})
	for _, a := range all {
		var md metadata
		if len(a.TopicMetadata) > 0 {
			var err error
			md, err = decodeMetadata("the remote manifest of "+a.Prefix.String(), a.TopicMetadata)
			if err != nil {
				return nil, err
			} else if md.Partitions == 0 {
				return nil, fmt.Errorf("%w in the remote manifest of %v: it does not describe a topic", partition.ErrCorrupt, a.Prefix)
			}
		}
		found = append(found, remotePartition{a, md})
	}
	slices.SortFunc(found, func(a, b remotePartition) int {
		return cmp.Or(cmp.Compare(a.topic.Partitions, b.topic.Partitions), cmp.Compare(a.Time, b.Time))
	})
	return found, err
}

// chooseTopic returns the latest metadata of the topic with the given ID. If id is
// empty, found must hold exactly one topic.
func chooseTopic(name, id string, found []remotePartition) (metadata, error) {
	latest := map[string]remotePartition{}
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
		return metadata{}, fmt.Errorf("%w in the store", ErrNotFound)
	}
	return metadata{}, fmt.Errorf("the store has %d topics of that name; give one of these:%s", len(latest), &choices)
}

// tracePartition returns the remote manifest from which to restore partition n of the
// topic md, or nil if the partition is to be empty. own holds the candidates for that
// partition. If the topic is a copy and the partition has published nothing,
// tracePartition follows md.Source to the original topic, whose metadata it finds in
// all.
func tracePartition(md metadata, n int, own, all []remotePartition) (*cold.RemoteManifest, error) {
	for range all { // bounded, in case the sources form a cycle
		if a, err := choosePartition(md.ID, own); a != nil || err != nil || n >= md.Copied {
			return a, err
		}
		i := slices.IndexFunc(all, func(a remotePartition) bool { return a.topic.ID != "" && a.topic.ID == md.Source })
		if i < 0 {
			break
		}
		md = all[i].topic
	}
	return nil, fmt.Errorf("partition %d is a copy that never reached the store, and the topic that it was copied from is not there; restore the other partitions one by one", n)
}

// choosePartition returns the latest remote manifest in found that belongs to the topic
// with the given ID, or nil. A partition that has published only while opened outside a
// Dir has no topic metadata in its manifest. Such a manifest is accepted only if it is
// the sole candidate.
func choosePartition(id string, found []remotePartition) (*cold.RemoteManifest, error) {
	for _, a := range slices.Backward(found) {
		if a.topic.ID == id {
			return a.RemoteManifest, nil
		}
	}
	switch unidentified := slices.DeleteFunc(slices.Clone(found), func(a remotePartition) bool { return a.topic.ID != "" }); {
	case len(unidentified) == 0:
		return nil, nil
	case len(found) == 1:
		return found[0].RemoteManifest, nil
	default:
		return nil, fmt.Errorf("the store does not say whether %v belongs to this topic; restore the partitions one by one", unidentified[0].Prefix)
	}
}
