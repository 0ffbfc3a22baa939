package tiering

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// manifestInputs changes whenever a restore would come out differently. It leaves out the
// cursors, which move too often to be worth a request each time.
type manifestInputs struct {
	start, end, serial      int64
	rewrites                uint64
	settings, topicMetadata string
}

// Publish brings the remote manifest up to date.
func (t *Tierer) Publish(ctx context.Context) error {
	err := t.ValidateOnce(ctx)
	if err == nil {
		err = t.withStore(ctx, func() error { return t.publishLocked(ctx) })
	}
	if err == nil || ctx.Err() == nil { // a cancelled request says nothing about the store
		t.publishFailed.Store(err != nil)
	}
	return err
}

// Republish is Publish for use after Tx.ReplaceUpload, a change that Publish does not notice.
// No other call may be under way.
func (t *Tierer) Republish(ctx context.Context) error {
	t.published = nil
	return t.Publish(ctx)
}

func (t *Tierer) publishLocked(ctx context.Context) error {
	var m *cold.RemoteManifest
	var inputs manifestInputs
	// These run other packages' code, which Edit must not wait for.
	now, topicMetadata := t.engine.Now().UnixMilli(), t.topicMetadata
	if t.opts.TopicMetadata != nil {
		topicMetadata = t.opts.TopicMetadata()
	}
	err := t.engine.Edit(func(tx *engine.Tx) (err error) {
		m, inputs, err = t.nextManifestLocked(tx, now, topicMetadata)
		return err
	})
	if m == nil {
		return err
	}
	previous := t.published
	t.published = nil
	t.needsGC.Store(true)
	if err := t.opts.Store.Publish(ctx, m); err != nil {
		return err
	}
	t.notePublishedLocked(m, previous, inputs.serial-t.publishedFrom.serial)
	t.published, t.publishedFrom = m, inputs

	return t.engine.Edit(func(tx *engine.Tx) error {
		// A truncation or a rewrite during the request may have removed the last entries.
		for _, e := range slices.Backward(m.Entries) {
			if now := tx.Snapshot().Uploaded.From(e.Base); len(now) > 0 && now[0] == e {
				return tx.SetPublished(e.Next)
			}
		}
		return nil
	})
}

// nextManifestLocked returns nil if the last remote manifest is up to date.
func (t *Tierer) nextManifestLocked(tx *engine.Tx, now int64, topicMetadata json.RawMessage) (*cold.RemoteManifest, manifestInputs, error) {
	s := tx.Snapshot()
	extras := cold.Extras{Settings: t.engine.Config().Stored.Encode(), TopicMetadata: topicMetadata}
	extras.Naming = cold.NewNaming(s.Prefix, meta.Root(t.opts.Dir).String())
	inputs := manifestInputs{s.Start, s.UploadedEnd(), tx.Cold().Serial, s.Rewrites, string(extras.Settings), string(extras.TopicMetadata)}
	if t.published != nil && inputs == t.publishedFrom && !isMisdated(t.published, now) {
		return nil, inputs, nil
	}
	extras.Cursors, _ = t.engine.Cursors() // it fails only after Close, which waits for tx
	version, err := tx.NextVersion()
	if err != nil {
		return nil, inputs, err
	}
	header := cold.RemoteHeader{
		Version: version, Start: s.Start, Epoch: s.Epoch.Number, Time: now,
		LastWrite: t.engine.LastWrite(), NoTransactionsFrom: t.engine.Checkpoint().NoTransactionsFrom,
	}
	return &cold.RemoteManifest{Prefix: s.Prefix, RemoteHeader: header, Entries: s.Uploaded, Extras: extras}, inputs, nil
}

// isMisdated reports whether a remote manifest was dated by a clock that has since been corrected.
func isMisdated(m *cold.RemoteManifest, now int64) bool {
	wasBehind := m.Time < m.LastWrite-snapshot.ClockTolerance
	return now < m.Time-snapshot.ClockTolerance || wasBehind && now >= m.LastWrite
}

// removalTimeout bounds how long DeleteBefore and TruncateFrom wait for the store.
const removalTimeout = 2 * time.Second

// PublishRemoval publishes at once after uploaded records were removed, so that a restore
// cannot bring them back. After a failure it does nothing until a retention run has
// published, so that an outage delays only one caller.
func (t *Tierer) PublishRemoval() {
	if t.publishFailed.Load() {
		return
	}
	ctx, unbind := t.reads.Bind(context.Background())
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	if err := t.Publish(ctx); err != nil {
		t.publishFailed.Store(true)
		t.engine.Warn("the removal will be published in the next retention run", err)
	}
}
