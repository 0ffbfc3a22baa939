package peers

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/prometheus/prometheus/tsdb/wlog"
	"github.com/prometheus/prometheus/util/compression"
)

// prometheus is Prometheus's tsdb/wlog, without compression. Log writes its page to
// the kernel before it returns, so it survives a kill as it is.
//
// Prometheus never syncs single appends. Here they call Log and then Sync with no lock
// between writers, so the kernel can merge their syncs. That promises a little less
// than the others: Sync covers only the newest segment, while the one before may still
// be syncing in the background, and the directory is never synced.
//
// Its reader checks CRCs and reuses its buffer. It cannot read at random.
var prometheus = adapter{name: "wlog", create: createWlog, openReplay: openWlog}

type wlogWriter struct {
	log    *wlog.WL
	synced bool
	close  func() error
}

func createWlog(c config) (writer, error) {
	log, err := wlog.NewSize(nil, nil, c.Dir, c.SegmentBytes, compression.None)
	return wlogWriter{log, c.Synced, sync.OnceValue(log.Close)}, err
}

func (w wlogWriter) appender(values [][]byte) func() error {
	return func() error {
		if err := w.log.Log(values...); err != nil || !w.synced {
			return err
		}
		// A roll by another writer closes the segment, but only after syncing it.
		if err := w.log.Sync(); !errors.Is(err, os.ErrClosed) {
			return err
		}
		return nil
	}
}

// finish closes the log, which is the only way to wait for the syncs of earlier segments.
func (w wlogWriter) finish() error { return w.close() }

func (w wlogWriter) Close() error { return w.close() }

type wlogReader struct{ io.ReadCloser }

func openWlog(c config) (replayer, error) {
	segments, err := wlog.NewSegmentsReader(c.Dir)
	return wlogReader{segments}, err
}

func (r wlogReader) replay(owned bool, visit func([]byte)) error {
	records := wlog.NewReader(r.ReadCloser)
	for records.Next() {
		visit(cloneIf(owned, records.Record()))
	}
	return records.Err()
}
