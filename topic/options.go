package topic

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/seglog/seglog/internal/properties"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// Options configure Open. The zero value is safe and durable.
type Options struct {
	// Defaults are the options of every partition. A topic's overrides take precedence
	// over them. MustExist, ReadOnly and Guest apply to the data directory too, and
	// Configure cannot change them. Open opens every topic, except with Guest or ReadOnly:
	// then each topic is opened when it is first used.
	Defaults partition.Options
	// Configure, if set, may change the options of one partition before it opens:
	// to give a topic its own retention policy, say. It may be called concurrently,
	// and must not open, create or grow that topic.
	Configure func(topic string, n int, opts *partition.Options)
	// Partitions is num.partitions: the count for a new topic whose Config gives none. The
	// default is 1.
	Partitions int
	// Partial lets a topic open with only some of its partitions, as in the directory of a Kafka
	// broker, or if one cannot be read. Topic.Partitions then has nil for each of the others, and
	// Topic.Partition says why: ErrNotFound if the partition is not meant to be here. Partial
	// needs Defaults.ReadOnly.
	Partial bool

	adjusted []string // what Load changed, and no Logger has been told yet
}

// Load adds the settings in a file like Kafka's server.properties to
// Defaults.Properties, and its num.partitions to Partitions. It returns the keys
// that do not apply to seglog; those about flushing are among them, so no file can
// weaken durability. A bad or ambiguous line is an error, and nothing is loaded.
//
// A value that a broker accepts and seglog does not becomes the nearest one that it
// does. Defaults.Logger gets a warning for each, from Open if it is not set yet.
func (o *Options) Load(path string) (ignored []string, err error) {
	data, err := vfs.At(path).ReadFile()
	if err != nil {
		return nil, err
	}
	file, err := properties.Parse(data, settings.Properties(o.Defaults.Properties))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, exposeSetting(err))
	}
	if o.Partitions != 0 && file.Partitions != 0 && o.Partitions != file.Partitions {
		return nil, fmt.Errorf("%s: num.partitions is %d, and Options.Partitions is %d; give only one", path, file.Partitions, o.Partitions)
	}
	maps.Copy(file.Settings, o.Defaults.Properties)
	o.Defaults.Properties = file.Settings
	o.Partitions = cmp.Or(o.Partitions, file.Partitions)
	for _, change := range file.Adjusted {
		o.adjusted = append(o.adjusted, path+": "+change)
	}
	o.warnAdjusted()
	return file.Ignored, nil
}

func (o *Options) warnAdjusted() {
	if o.Defaults.Logger == nil {
		return
	}
	for _, change := range o.adjusted {
		o.Defaults.Logger.Warn("a setting was adjusted", "change", change)
	}
	o.adjusted = nil
}

// check validates the options, and fills in the defaults.
func (o *Options) check() error {
	d := &o.Defaults
	d.Guest, d.MustExist = d.Guest || d.ReadOnly, d.MustExist || d.ReadOnly
	d.Properties = maps.Clone(d.Properties)
	d.Logger = cmp.Or(d.Logger, slog.New(slog.DiscardHandler))
	o.warnAdjusted()
	o.Partitions = cmp.Or(o.Partitions, 1)
	if o.Partial && !d.ReadOnly {
		return errors.New("a topic cannot be written with only some of its partitions; set Defaults.ReadOnly, or leave Partial unset")
	}
	_, err := settings.Parse(settings.Properties(d.Properties))
	return errors.Join(err, checkCount(o.Partitions))
}

// forPartition returns the options of a partition that exists.
func (o *Options) forPartition(topic string, n int) partition.Options {
	opts := o.Defaults
	if o.Configure != nil {
		opts.Properties = map[string]string{}
		maps.Copy(opts.Properties, o.Defaults.Properties)
		o.Configure(topic, n, &opts)
	}
	opts.MustExist, opts.ReadOnly, opts.Guest = true, o.Defaults.ReadOnly, o.Defaults.Guest
	return opts
}

// configured is the options of a topic's partitions, from some number up to end.
type configured struct {
	of  func(n int) partition.Options
	end int
}

// configure makes the calls of Configure for the partitions in [from, to) now, so that none is
// made under a lock.
func (o *Options) configure(topic string, from, to int) configured {
	if o.Configure == nil {
		return configured{func(n int) partition.Options { return o.forPartition(topic, n) }, to}
	}
	var list []partition.Options
	for n := from; n < to; n++ {
		list = append(list, o.forPartition(topic, n))
	}
	return configured{func(n int) partition.Options { return list[n-from] }, to}
}
