package topic

import (
	"encoding/json"
	"log/slog"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition"
)

// adaptOptions returns the options with which to open partition n. They make the
// partition include the topic metadata in each remote manifest that it publishes. So
// Restore finds the metadata even if Retain was called on the partition and not on the
// Dir. They also let the topic learn when the partition fails.
func (t *Topic) adaptOptions(opts partition.Options, n int, owned bool) partition.Options {
	if !opts.ReadOnly {
		handler := slog.DiscardHandler
		if opts.Logger != nil {
			handler = opts.Logger.Handler()
		}
		opts.Logger = slog.New(failureHandler{handler, func(cause error) { t.noteFailure(n, cause) }})
	}
	guestWriter := opts.Guest && !opts.ReadOnly
	if opts.Tier != nil && guestWriter && owned {
		// If the owner has never tiered this partition, a guest must not start to: the
		// owner could not read the segments that the guest evicts.
		if tiered, _ := t.dir.catalog.partitionDir(t.name, n).Join(cold.ManifestName).Exists(); !tiered {
			opts.Tier = nil
		}
	}
	if opts.Tier != nil {
		opts.Tier = cold.TopicStore{Store: opts.Tier, TopicMetadata: func() json.RawMessage {
			encoded, _ := json.Marshal(&t.state.Load().metadata) // cannot fail
			return encoded
		}}
	}
	return opts
}
