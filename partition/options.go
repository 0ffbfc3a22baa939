package partition

import (
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

// Options configure Open. The zero value is safe and durable.
type Options struct {
	// SegmentBytes is segment.bytes: a segment rolls before it would pass this
	// size. The default is 1 GiB.
	SegmentBytes int64
	// SegmentAge is segment.ms: a segment rolls once its first append is older
	// than this. The default is 7 days.
	SegmentAge time.Duration
	// DiskBudget is disk.budget.bytes: the most that the partition's files may
	// take. An append that would pass it runs the retention policy, and gets
	// ErrFull if that frees too little; see retention.MakeRoom. The default is none.
	DiskBudget int64
	// Properties holds any setting by its Kafka name. A value stored by Alter
	// beats these and the fields above.
	Properties map[string]string

	// SyncInterval, if zero, syncs before Append returns. Above zero, an appended
	// record survives the process being killed at once, and power loss after the
	// next sync, which starts within this interval.
	SyncInterval time.Duration
	// NoMappedWrites makes a partition with a SyncInterval write by system call.
	// That is slower, but a stalled disk then holds no thread in a page fault.
	NoMappedWrites bool

	// Retention alone decides what Retain drops. Nil is retention.Configured().
	// A policy may read its partition, but must not write to it or start a dry run.
	Retention retention.Policy

	// Tier turns tiering on: Retain uploads sealed segments there, and gives up their
	// local copies by local.retention.ms and local.retention.bytes. Readers see one
	// log. Opened without its store, a tiered log forgets nothing: what needs the
	// store is ErrUnavailable. See docs/tiering.md.
	Tier tier.Store

	// MustExist fails with fs.ErrNotExist where there is no log, so that an
	// unmounted volume does not start again at offset 0.
	MustExist bool
	// ReadOnly writes nothing, takes no lock, and works beside a live writer, whose
	// changes it follows. It implies MustExist and Guest.
	ReadOnly bool
	// Guest is for a tool that opens another program's log. It starts from the
	// settings that the owner last opened with, and leaves them stored. If the
	// owner has a Retention policy, a guest that has none gets ErrOwnerPolicy
	// in place of a pass.
	Guest bool

	// Clock dates records and drives rolling and retention. Nil is time.Now.
	Clock func() time.Time
	// Logger hears of recovery and of trouble in the background. Nil is silent.
	Logger *slog.Logger
}

// check fills in the defaults and returns the settings that the options give.
func (o *Options) check() (settings.Level, error) {
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	o.MustExist, o.Guest = o.MustExist || o.ReadOnly, o.Guest || o.ReadOnly

	var given []settings.Property
	field := func(origin string, key settings.Key, set bool, value int64) {
		if set {
			given = append(given, settings.Property{Name: settings.Table[key].Name, Value: strconv.FormatInt(value, 10), Origin: origin})
		}
	}
	field("Options.SegmentBytes", settings.SegmentBytes, o.SegmentBytes != 0, o.SegmentBytes)
	field("Options.SegmentAge", settings.SegmentMs, o.SegmentAge != 0, o.SegmentAge.Milliseconds())
	field("Options.DiskBudget", settings.DiskBudgetBytes, o.DiskBudget != 0, o.DiskBudget)
	level, err := settings.Parse(append(given, settings.Properties(o.Properties)...))
	if o.SyncInterval < 0 {
		err = errors.Join(err, &SettingError{
			Name: "Options.SyncInterval", Value: o.SyncInterval.String(), Reason: "it must be 0, to sync every append, or more",
		})
	}
	return level, err
}

func (o *Options) mode() log.Mode {
	switch {
	case o.SyncInterval == 0:
		return log.Synced
	case o.NoMappedWrites:
		return log.Plain
	}
	return log.Mapped
}
