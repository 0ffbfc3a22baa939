package peers

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/seglog/seglog/partition"
)

// seglog runs with its defaults, and a SyncInterval of a second for appends that
// survive a kill. Every read checks the CRC of its batch, and Get returns a copy.
// Unlike the peers, it dates each record and keeps a time index.
var seglog = adapter{
	name:       "seglog",
	create:     func(c config) (writer, error) { return openSeglog(c) },
	openReplay: func(c config) (replayer, error) { return openSeglog(c) },
	openGet:    func(c config) (getter, error) { return openSeglog(c) },
}

// seglogPwrite has NoMappedWrites, so it makes a write call for each append as the peers do.
var seglogPwrite = adapter{
	name: "seglog-pwrite",
	create: func(c config) (writer, error) {
		opts := seglogOptions(c)
		opts.NoMappedWrites = true
		p, err := partition.Open(c.Dir, opts)
		return seglogLog{p}, err
	},
	openReplay: seglog.openReplay,
}

type seglogLog struct{ *partition.Partition }

func seglogOptions(c config) partition.Options {
	opts := partition.Options{
		SegmentBytes: int64(c.SegmentBytes),
		Properties:   map[string]string{"max.message.bytes": "2097152"}, // for 100 values of 16 KiB
	}
	if !c.Synced {
		opts.SyncInterval = time.Second
	}
	return opts
}

func openSeglog(c config) (seglogLog, error) {
	p, err := partition.Open(c.Dir, seglogOptions(c))
	return seglogLog{p}, err
}

func (l seglogLog) appender(values [][]byte) func() error {
	records := make([]partition.Record, len(values))
	for i, value := range values {
		records[i].Value = value
	}
	return func() error {
		_, err := l.Append(records...)
		return err
	}
}

func (l seglogLog) finish() error { return l.Sync() }

func (l seglogLog) replay(owned bool, visit func([]byte)) error {
	if owned {
		return l.replayOwned(visit)
	}
	r, err := l.NewReader(partition.Earliest, partition.ReaderOptions{ReuseBuffers: true})
	for err == nil {
		var records []partition.Record
		records, err = r.Read(context.Background())
		for i := range records {
			visit(records[i].Value)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (l seglogLog) replayOwned(visit func([]byte)) error {
	for record, err := range l.Records(context.Background(), partition.Earliest) {
		if err != nil {
			return err
		}
		visit(record.Value)
	}
	return nil
}

func (l seglogLog) get(n int64) ([]byte, error) {
	record, err := l.Get(context.Background(), n)
	return record.Value, err
}
