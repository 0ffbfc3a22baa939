package topic

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/segment"
)

const trustAdvice = "give the topic's own store or, if this is all that is left of it, set TrustTier (--trust-tier)"

// rebuilder makes the missing partitions of a topic again, from the store and the other partitions.
type rebuilder struct {
	*repair
	model  string // the path of a partition whose settings a new one takes, if any is left
	groups map[string]bool
	remote []remotePartition
}

// newRebuilder refuses to take the absence of a store, or a store that does not know the topic,
// for proof that nothing was uploaded. others are the partitions that are in place.
func (r *repair) newRebuilder(ctx context.Context, others []int) (*rebuilder, error) {
	b, tiered := &rebuilder{repair: r, groups: map[string]bool{}}, false
	for _, n := range others {
		b.model = r.catalog.partitionPath(r.name, n)
		hasManifest, err := r.catalog.partitionDir(r.name, n).Join(cold.ManifestName).Exists()
		if err := errors.Join(err, b.readGroups(b.model)); err != nil {
			return nil, err
		}
		tiered = tiered || hasManifest
	}
	if r.opts.Tier == nil && tiered {
		return nil, cold.ErrNoStore
	} else if r.opts.Tier == nil {
		return b, nil
	}
	var err error
	d := &Dir{opts: Options{Defaults: partition.Options{Tier: r.opts.Tier}}}
	b.remote, err = d.findRemotePartitions(ctx, r.name, 0, r.name+"-")
	if err == nil && tiered && len(b.remote) == 0 {
		err = fmt.Errorf("%w: this store knows nothing of the topic", partition.ErrCorrupt)
	}
	switch {
	case !errors.Is(err, partition.ErrCorrupt) || errors.Is(err, partition.ErrUnavailable):
		return b, err
	case r.opts.TrustTier:
		return b, nil
	}
	return nil, fmt.Errorf("%w; %s", err, trustAdvice)
}

func (b *rebuilder) readGroups(path string) error {
	p, err := partition.Open(path, partition.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	cursors, err := p.Cursors()
	for _, c := range cursors {
		b.groups[c.Name] = true
	}
	return errors.Join(err, p.Close())
}

// rebuild makes a partition in place, since its directory may be a mount point or a symbolic link.
func (b *rebuilder) rebuild(ctx context.Context, p *PartitionReport) error {
	n := p.Partition
	if isBlank(b.catalog.partitionDir(b.name, n)) {
		if err := b.recreate(ctx, n); err != nil {
			return err
		}
	}
	if err := b.repairPartition(ctx, p); err != nil {
		return err
	}
	if err := b.addGroups(n); err != nil {
		return err
	}
	delete(b.journal.Rebuilding, n)
	return b.journal.save()
}

// recreate puts the loss in the journal before the partition exists to hide it.
func (b *rebuilder) recreate(ctx context.Context, n int) error {
	dir, path := b.catalog.partitionDir(b.name, n), b.catalog.partitionPath(b.name, n)
	remote, err := b.findRemote(n)
	if err != nil {
		return err
	}
	loss := partition.Damage{Path: dir.String(), Offsets: partition.Range{To: partition.Latest}, Unknown: true}
	loss.Reason = "the partition was missing, and is now empty"
	if remote != nil {
		loss.Offsets.From = remote.End()
		loss.Reason = fmt.Sprintf("the partition was missing, and was restored from %v", remote.Prefix)
	}
	loss.Reason += fmt.Sprintf("; any records from offset %d on are gone, and their offsets will be given out again under a new ID", loss.Offsets.From)
	b.journal.Damage[n], b.journal.Rebuilding[n] = []partition.Damage{loss}, true
	if err := b.journal.save(); err != nil {
		return err
	}
	if err := removeLeftovers(dir); err != nil {
		return err
	}
	if remote != nil {
		_, err := partition.Restore(ctx, cold.Prefetched{Manifest: remote}, remote.Prefix.String(), path)
		return err
	}
	p, err := partition.Open(path, partition.Options{Guest: true})
	if err != nil {
		return err
	}
	if err := p.Close(); err != nil || b.model == "" {
		return err
	}
	return inheritSettings(b.model, path)
}

// findRemote returns what the store has of partition n, or nil.
func (b *rebuilder) findRemote(n int) (*cold.RemoteManifest, error) {
	own := slices.DeleteFunc(slices.Clone(b.remote), func(p remotePartition) bool { return p.Prefix.Label != partitionName(b.name, n) })
	switch {
	case len(own) == 0:
		return nil, nil
	case b.target.ID == "":
		return nil, fmt.Errorf("%w: whether %v is this topic's is unknown; use partition.Restore (seglog restore) to put it or another "+
			"in the partition's place, and repair again", partition.ErrCorrupt, own[len(own)-1].Prefix)
	}
	return tracePartition(b.target, n, own, b.remote)
}

// addGroups starts each group that partition n lacks at its first record, as Grow does.
func (b *rebuilder) addGroups(n int) error {
	p, err := partition.Open(b.catalog.partitionPath(b.name, n), partition.Options{Guest: true, MustExist: true})
	if err != nil {
		return err
	}
	for group := range b.groups {
		if _, cause := p.Cursor(group); errors.Is(cause, partition.ErrNotFound) {
			err = errors.Join(err, p.CommitCursor(group, p.StartOffset()))
		}
	}
	return errors.Join(err, p.Close())
}

// isBlank reports whether dir has neither a record nor a checkpoint.
func isBlank(dir vfs.Path) bool {
	files, err := dir.List()
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return !slices.ContainsFunc(files, func(file string) bool {
		if _, kind, _ := segment.ParseName(file); kind == segment.Log {
			info, err := dir.Join(file).Stat()
			return err != nil || info.Size > 0
		}
		return file == sidefile.CheckpointName
	})
}

// removeLeftovers removes seglog's own files from a blank directory, but for quarantined ones.
func removeLeftovers(dir vfs.Path) error {
	files, err := dir.List()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		_, kind, isSegment := segment.ParseName(file)
		if strings.HasPrefix(file, "seglog.") || isSegment && !strings.HasSuffix(string(kind), ".damaged") {
			err = errors.Join(err, dir.Join(file).Remove())
		}
	}
	return err
}
