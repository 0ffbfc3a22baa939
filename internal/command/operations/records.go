package operations

import (
	"bytes"
	"encoding/gob"
	"time"

	"github.com/seglog/seglog/topic"
)

// Records cross the socket with nil and empty kept apart, which gob alone does not do.
type Records []topic.Record

type wireRecord struct {
	Offset     int64
	Seconds    int64 // with Nanos, the time since 1970
	Nanos      int
	Key, Value wireBytes
	Headers    []wireHeader
}

type wireHeader struct {
	Key   string
	Value wireBytes
}

type wireBytes struct {
	Data  []byte
	Empty bool
}

func toWire(b []byte) wireBytes { return wireBytes{b, b != nil && len(b) == 0} }

func (w wireBytes) bytes() []byte {
	if w.Empty {
		return []byte{}
	}
	return w.Data
}

// GobEncode implements gob.GobEncoder.
func (list Records) GobEncode() ([]byte, error) {
	wire := make([]wireRecord, len(list))
	for i, r := range list {
		wire[i] = wireRecord{Offset: r.Offset, Seconds: r.Time.Unix(), Nanos: r.Time.Nanosecond(), Key: toWire(r.Key), Value: toWire(r.Value)}
		for _, h := range r.Headers {
			wire[i].Headers = append(wire[i].Headers, wireHeader{h.Key, toWire(h.Value)})
		}
	}
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(wire)
	return out.Bytes(), err
}

// GobDecode implements gob.GobDecoder.
func (list *Records) GobDecode(data []byte) error {
	var wire []wireRecord
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&wire); err != nil {
		return err
	}
	*list = make(Records, len(wire))
	for i, w := range wire {
		r := &(*list)[i]
		*r = topic.Record{Offset: w.Offset, Time: time.Unix(w.Seconds, int64(w.Nanos)), Key: w.Key.bytes(), Value: w.Value.bytes()}
		for _, h := range w.Headers {
			r.Headers = append(r.Headers, topic.Header{Key: h.Key, Value: h.Value.bytes()})
		}
	}
	return nil
}
