package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strconv"
	"time"

	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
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
	// KeyIndex is key.index: the partition keeps an index of keys and tokens on the disk. It
	// makes Last and RecordsOf fast, and AppendIf needs it. The default is none.
	KeyIndex bool
	// Properties holds any setting by its Kafka name. A value stored by Alter
	// overrides these and the fields above.
	Properties map[string]string

	// SyncInterval, if zero, makes Append sync before it returns. Above zero, a record
	// survives a kill of the process as soon as Append returns. It survives power loss
	// after the next sync, which starts within this interval.
	SyncInterval time.Duration
	// NoMappedWrites makes a partition with a SyncInterval write by system call, and not
	// through a memory mapping. That is slower. But if the disk stalls, the Go scheduler
	// can work around a system call, and cannot work around a page fault.
	NoMappedWrites bool
	// NoMappedReads does the same for reads of records. Get is then several times slower, and large reads
	// are about as fast. In return the pages that were read do not count as the process's resident memory.
	NoMappedReads bool

	// Retention alone decides what Retain drops. Nil is retention.Configured().
	// A policy may read its partition, but must not write to it or start a dry run.
	// If it panics, the run drops nothing and returns an error.
	Retention retention.Policy

	// Tier turns tiering on: Retain uploads sealed segments there, and evicts their
	// local copies by local.retention.ms and local.retention.bytes. Readers see one
	// log. A tiered log that is opened without its store keeps its list of uploads, and
	// any call that needs the store gets ErrUnavailable. See docs/tiering.md.
	Tier tier.Store

	// MustExist fails with fs.ErrNotExist where there is no log, so that an
	// unmounted volume does not start again at offset 0.
	MustExist bool
	// ReadOnly writes nothing, takes no lock, and works beside a live writer, whose
	// changes it follows. It implies MustExist and Guest.
	ReadOnly bool
	// Guest is for a tool that opens a log which another program owns. A guest starts
	// from the settings in the owner's last Options, and does not store its own in their
	// place. If the owner sets Options.Retention and the guest does not, Retain returns
	// ErrOwnerPolicy and deletes nothing.
	Guest bool

	// Clock dates records and drives rolling and retention. Nil is time.Now.
	Clock func() time.Time
	// Logger receives reports of recovery and of failures in the background. Nil is silent.
	// It is called from a goroutine of its own, so it may use the partition. A call waits up to
	// 200 ms for its messages to be handled, and Close up to a second. A panic loses one message.
	Logger *slog.Logger
}

// check validates the arguments of Open, and converts them. It changes nothing.
func (o *Options) check(dir string) (engine.Options, error) {
	given, err := o.settings()
	if err != nil {
		return engine.Options{}, err
	}
	guest, mustExist := o.Guest || o.ReadOnly, o.MustExist || o.ReadOnly
	dir, err = checkDir(dir, mustExist)
	return engine.Options{
		Dir:          &segment.Dir{Path: dir, ReadOnly: o.ReadOnly, Mode: o.mode(), NoMappedReads: o.NoMappedReads},
		Settings:     &meta.Settings{Given: given, Guest: guest, HasPolicy: o.Retention != nil},
		Retention:    expiry.Rules{Policy: o.Retention, Guest: guest, HasStore: o.Tier != nil},
		SyncInterval: o.SyncInterval,
		MustExist:    mustExist,
		Clock:        o.Clock,
		Logger:       logqueue.New(o.Logger),
	}, err
}

// checkDir returns an absolute path, because files open lazily and the working directory
// may have changed by then.
func checkDir(dir string, mustExist bool) (string, error) {
	if dir == "" {
		return "", errors.New("the path is empty; name a directory")
	}
	path, err := vfs.Abs(dir)
	if err != nil {
		return "", err
	}
	switch info, err := path.Stat(); {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		return "", scan.ErrNoLog
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", err
	case !info.IsDir:
		return "", fmt.Errorf("the path is a file, and a partition is a directory; name one, such as %s", path.Parent())
	}
	return path.Ref(), nil
}

// settings returns the settings that the options give.
func (o *Options) settings() (settings.Level, error) {
	var given []settings.Property
	field := func(origin string, key settings.Key, set bool, value int64) {
		if set {
			given = append(given, settings.Property{Name: settings.Table[key].Name, Value: strconv.FormatInt(value, 10), Origin: origin})
		}
	}
	field("Options.SegmentBytes", settings.SegmentBytes, o.SegmentBytes != 0, o.SegmentBytes)
	field("Options.SegmentAge", settings.SegmentMs, o.SegmentAge != 0, o.SegmentAge.Milliseconds())
	field("Options.DiskBudget", settings.DiskBudgetBytes, o.DiskBudget != 0, o.DiskBudget)
	if o.KeyIndex {
		given = append(given, settings.Property{Name: settings.Table[settings.KeyIndex].Name, Value: "true", Origin: "Options.KeyIndex"})
	}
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
		return log.Unmapped
	}
	return log.Mapped
}

// SetMaxOpenSegments limits how many sealed segments the whole process keeps open between reads, and
// returns the previous setting. Each takes a descriptor and three mappings or, in a read-only partition,
// three descriptors. A random read of a segment that is not open is some fifty times slower. Reads in
// order use at most 64 of them, and at most half.
//
// With n of 0 or less the limit is the default: 1,024, or an eighth of the process's limit on
// descriptors if that is less. The smallest limit is 2.
func SetMaxOpenSegments(n int) (previous int) { return segment.SetMaxOpen(n) }
