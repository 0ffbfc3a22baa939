package topic

import (
	"encoding/json"
	"path/filepath"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// partitionOptions has each partition put the topic's entry in its archives, so
// that the store knows the topic however its passes are run.
func (t *Topic) partitionOptions(n int, owned bool) partition.Options {
	opts := t.dir.opts.forPartition(t.name, n)
	if opts.Tier != nil && opts.Guest && owned && !opts.ReadOnly {
		// A guest must not move records to a store that their owner has never had.
		if tiered, _ := vfs.Exists(filepath.Join(t.dir.catalog.partitionPath(t.name, n), cold.ManifestName)); !tiered {
			opts.Tier = nil
		}
	}
	if opts.Tier != nil {
		opts.Tier = cold.TopicStore{Store: opts.Tier, TopicMetadata: func() json.RawMessage {
			note, _ := json.Marshal(&t.state.Load().entry) // cannot fail
			return note
		}}
	}
	return opts
}
