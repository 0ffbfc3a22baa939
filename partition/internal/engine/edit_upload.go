package engine

import (
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// ReserveManifestEntry makes sure that the manifest has room for another entry, so that an
// upload can be recorded even if the disk fills up meanwhile.
func (tx *Tx) ReserveManifestEntry() error {
	serial := tx.Cold().Serial
	hasRoom, runningLow := tx.manifest.Room(serial)
	if !runningLow {
		return nil
	}
	err := tx.rewriteManifest(tx.Snapshot().Uploaded)
	if err != nil && hasRoom {
		return nil // the spare room exists for this case
	} else if err != nil {
		return err
	}
	return tx.syncer.syncDir()
}

// rewriteManifest replaces the manifest. The caller syncs the directory.
func (tx *Tx) rewriteManifest(entries cold.Entries) error {
	m, err := cold.WriteManifest(meta.ManifestPath(tx.dir), tx.manifest.Prefix, tx.Cold().Serial, entries)
	if err != nil {
		return err
	}
	tx.manifest = m
	tx.tail.account(tx.countFiles)
	return nil
}

// AddUpload records that seg, the first segment that was not uploaded, is now in the store.
// ReserveManifestEntry must have been called before the upload.
func (tx *Tx) AddUpload(seg *segment.Segment, entry cold.Entry) error {
	if !tx.Snapshot().Contains(seg) {
		return errors.New("the segment left the log while it was being uploaded")
	}
	state := tx.Cold()
	if err := tx.manifest.Add(state.Serial, &entry); err != nil {
		return err
	}
	state.Serial++
	state.Uploaded = entry.Next
	return tx.syncer.commitCold(state, func(s *snapshot.Snapshot, _ *budget.Usage) { s.Uploaded = append(s.Uploaded, entry) })
}

// ForgetUploadsFrom forgets the uploads of the local segments from base on, so that they are
// uploaded again.
func (tx *Tx) ForgetUploadsFrom(base int64) error {
	state := tx.Cold()
	state.ForgetFrom(base)
	return tx.syncer.commitCold(state, func(s *snapshot.Snapshot, _ *budget.Usage) { s.Uploaded = s.Uploaded.Below(base) })
}

// NextVersion returns a version for a remote manifest that has never been used, also
// across crashes.
func (tx *Tx) NextVersion() (int64, error) {
	if tx.manifest.Size == 0 { // a checkpoint with a version must have a manifest
		if err := tx.ReserveManifestEntry(); err != nil {
			return 0, err
		}
	}
	state := tx.Cold()
	state.Version++
	return state.Version, tx.syncer.commitCold(state, nil)
}

// SetPublished records that a remote manifest lists the segments below offset, which allows
// them to be evicted. It never takes that back, since they may have been evicted already.
func (tx *Tx) SetPublished(offset int64) error {
	state := tx.Cold()
	state.Published = max(state.Published, offset)
	return tx.syncer.commitCold(state, nil)
}

// openManifest takes over the manifest that a scan found. The log's owner creates one before
// it is needed, because the disk may be full by the time of the first upload.
func (tx *Tx) openManifest(scanned cold.Manifest) {
	tx.manifest = scanned
	// A scan does not read a manifest that the checkpoint does not count on yet.
	unused, err := cold.OpenManifest(meta.ManifestPath(tx.dir))
	if scanned.Size == 0 && err == nil && unused.Prefix == scanned.Prefix {
		tx.manifest = unused
	}
	tx.tail.account(tx.countFiles)
	if rules := tx.opts.Retention; rules.HasStore && !rules.Guest {
		tx.Warn("the manifest will be written later", tx.ReserveManifestEntry())
	}
}
