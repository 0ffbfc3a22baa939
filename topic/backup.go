package topic

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/partition"
)

// Backup copies the topic into the data directory at path, which it creates if need be.
// Each partition is copied by partition.Partition.Backup. After a failure or a crash,
// the destination has no such topic. Backup works on a read-only topic too.
func (t *Topic) Backup(ctx context.Context, path string) error {
	if err := t.refresh(); err != nil {
		return opError("back up topic", t.name, err)
	}
	if abs, _ := filepath.Abs(path); strings.HasPrefix(abs, t.dir.catalog.String()+string(filepath.Separator)) {
		return opError("back up topic", t.name, fmt.Errorf("%s is inside the data directory, which holds only partitions; name a path outside it", path))
	}
	to, err := Open(path, Options{Defaults: partition.Options{Guest: true}})
	if err != nil {
		return err
	}
	s := t.state.Load()
	md := s.metadata
	md.Keyed = true // the first keyed record may arrive during the copy
	md.Source, md.Copied = md.ID, len(s.partitions)
	err = to.add(t.name, md, len(s.partitions), func(n int) error {
		return s.partitions[n].Backup(ctx, to.catalog.partitionPath(t.name, n))
	})
	return opError("back up topic", t.name, errors.Join(err, to.Close()))
}
