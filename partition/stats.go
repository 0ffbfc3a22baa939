package partition

import (
	"slices"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
)

// Segment describes one segment: BaseOffset, NextOffset, Bytes, MaxTime and WrittenAt.
type Segment struct {
	retention.Segment
	// Active is true of the last segment, which takes the appends.
	Active bool
	Tier   Tier
}

// Tier is where a segment is kept.
type Tier string

// The tiers, in the order that a segment goes through them.
const (
	TierLocal Tier = "local"
	TierBoth  Tier = "both"
	TierCold  Tier = "cold"
)

func tierOf(s *snapshot.Snapshot, base int64) Tier {
	switch {
	case base < s.LocalBase():
		return TierCold
	case len(s.Uploaded) > 0 && base < s.UploadedEnd():
		return TierBoth
	}
	return TierLocal
}

// Segments lists the segments of both tiers, oldest first, as they were at one instant.
func (p *Partition) Segments() []Segment {
	s := p.status()
	list := make([]Segment, 0, len(s.Evicted())+len(s.Segments))
	infos := slices.Collect(s.Infos)
	corrected := infos
	if s.ClockSteppedBack() {
		corrected = slices.Clone(infos)
		snapshot.CorrectTimes(corrected, s.LastWrite, p.now().UnixMilli())
	}
	for i, info := range infos {
		info.WrittenAt = corrected[i].WrittenAt
		if info.Size == 0 {
			info.WrittenAt = log.NoTime
		}
		list = append(list, Segment{Segment: snapshot.Describe(info), Active: info.Base == s.Active().Base(), Tier: tierOf(s.Snapshot, info.Base)})
	}
	return list
}

// Stats is the partition in numbers, all from one instant. They cover the records that readers
// can see, and so no append that still waits for its sync. The counters start at zero with
// each Open.
type Stats struct {
	StartOffset, EndOffset, SyncedOffset int64
	// Segments counts the active one too, and Bytes is all their .log data.
	Segments int
	Bytes    int64
	// Of those, Local are on the disk and Cold in the store; a segment can be both.
	// Backlog are the sealed ones of a tiered partition that wait to be uploaded.
	LocalSegments, ColdSegments, BacklogSegments int
	LocalBytes, ColdBytes, BacklogBytes          int64
	// LocalOnlyRecords and LocalOnlyBytes are what a lost disk would take with it, because
	// Restore could not bring it back: the active segment, the backlog, and the uploaded
	// segments that the store's manifest does not list yet. Without a store that is the whole
	// log. LocalOnlyRecords counts offsets, and so includes any gaps.
	LocalOnlyRecords, LocalOnlyBytes int64

	// Appends counts batches.
	Appends, AppendedRecords, AppendedBytes int64
	// Syncs counts the syncs of the active segment.
	Syncs int64
	// SyncMicros has the duration of each sync, in microseconds. GroupSizes has the
	// number of appends that each sync made durable, for the syncs that had any.
	SyncMicros, GroupSizes Histogram
	Rolls                  int64
	// DroppedSegments and DroppedBytes count what Retain and DeleteBefore removed.
	DroppedSegments, DroppedBytes int64

	// AppendTimeAhead is how far ahead of the clock LogAppendTime would date a record now,
	// because the log has one with that time. It is zero for up to a second, and under CreateTime.
	AppendTimeAhead time.Duration

	// DirtyBytes is compaction's backlog: the size of the sealed segments that it has not reached.
	// CompactionError says why the last compaction did not finish, and is empty once one has. Both are
	// zero unless cleanup.policy has compact.
	DirtyBytes      int64
	CompactionError string
	// Failed means that writes get ErrFailed.
	Failed bool
}

// Histogram counts values by powers of two.
type Histogram struct {
	// Counts[i] is how many values were above 1<<(i-1) and at most 1<<i. The first count
	// has no lower bound, and the last no upper one.
	Counts []int64
	Sum    int64
}

func publicHistogram(h snapshot.Histogram) Histogram {
	return Histogram{Counts: h.Counts[:], Sum: h.Sum}
}

// Stats returns the partition's numbers. It waits for no write.
func (p *Partition) Stats() Stats {
	s := p.status()
	restorableEnd := max(s.Start, s.Published)
	stats := Stats{
		StartOffset: s.Start, SyncedOffset: s.Synced, EndOffset: s.End(), LocalOnlyRecords: s.End() - restorableEnd,
		Appends: s.Appended.Batches, AppendedRecords: s.Appended.Records, AppendedBytes: s.Appended.Bytes,
		Syncs: s.Syncs, SyncMicros: publicHistogram(s.SyncMicros), GroupSizes: publicHistogram(s.GroupSizes),
		Rolls: s.Rolls, DroppedSegments: s.DroppedSegments, DroppedBytes: s.DroppedBytes,
		AppendTimeAhead: p.appendTimeAhead(&s), Failed: p.engine != nil && p.engine.Failed(),
	}
	status := p.compactionStatus(s.Snapshot)
	stats.DirtyBytes, stats.CompactionError = status.DirtyBytes, status.Failure
	stats.countSegments(&s, restorableEnd, p.rules.Tiered(s.Snapshot))
	return stats
}

func (p *Partition) appendTimeAhead(s *snapshot.Status) time.Duration {
	if p.source.Config().Values[settings.TimestampType] != settings.LogAppendTime {
		return 0
	}
	now := p.now().UnixMilli()
	stamp := s.AppendTime(s.LastWrite, now)
	if stamp-now <= snapshot.ClockTolerance {
		return 0
	}
	return time.UnixMilli(stamp).Sub(time.UnixMilli(now))
}

func (stats *Stats) countSegments(s *snapshot.Status, restorableEnd int64, tiered bool) {
	sealed := s.Summary()
	var activeBytes int64
	if s.Last.Base == s.Active().Base() { // otherwise readers see nothing of it yet
		activeBytes = s.Last.Size
	}
	evicted, uploaded := len(s.Evicted()), 0
	if len(s.Uploaded) > 0 {
		uploaded = sealed.Below(s.UploadedEnd())
	}
	stats.Segments, stats.Bytes = sealed.Len()+1, sealed.BytesFrom(0)+activeBytes
	stats.LocalSegments, stats.LocalBytes = len(s.Segments), sealed.BytesFrom(evicted)+activeBytes
	stats.ColdSegments, stats.ColdBytes = uploaded, sealed.BytesFrom(0)-sealed.BytesFrom(uploaded)
	if tiered {
		stats.BacklogSegments, stats.BacklogBytes = sealed.Len()-uploaded, sealed.BytesFrom(uploaded)
	}
	if s.End() > restorableEnd {
		stats.LocalOnlyBytes = sealed.BytesFrom(sealed.Below(restorableEnd)) + activeBytes
	}
}
