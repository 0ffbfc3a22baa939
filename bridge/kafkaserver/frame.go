package kafkaserver

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request is its size, a header and a body. Package kmsg has the bodies, and this file the rest.

const (
	maxLoginRequest = 16 << 10 // the limit before a client has logged in
	maxOtherRequest = 1 << 20  // for all but produce requests
	// maxProduceEntries bounds the topics and partitions of a produce request.
	maxProduceEntries = 10_000
	// decodedFactor is the most memory that a byte of a request can take once it is decoded and
	// answered: kmsg allocates a list before it reads it, if there is a byte left for each element.
	decodedFactor = 128
)

func (r *request) readFrame() ([]byte, error) {
	if err := r.setReadTimeout(transferTimeout); err != nil {
		return nil, err
	}
	limit, err := r.readSize()
	if err != nil {
		return nil, err
	} else if r.size < 0 || r.size > limit {
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d, or the client uses TLS or another protocol", uint32(r.size), limit)
	}
	r.lease.stall()
	defer r.lease.resume()
	// The buffer grows as the bytes arrive, so that stating a large size takes little memory.
	var frame []byte
	for len(frame) < r.size {
		size := min(r.size, max(2<<20, 4*len(frame)))
		if err := r.lease.resize(r.ctx, size); err != nil {
			return nil, err
		}
		larger := newBuffer(size)
		n := copy(larger, frame)
		recycle(frame)
		if _, err := io.ReadFull(r.in, larger[n:]); err != nil {
			return nil, err
		}
		frame = larger
	}
	return frame, nil
}

// readSize sets r.size, and returns the most that it may be.
func (r *request) readSize() (limit int, err error) {
	head, err := r.in.Peek(6)
	if err != nil {
		return 0, err
	}
	r.size, limit = int(int32(binary.BigEndian.Uint32(head))), r.opts.MaxRequestBytes
	if r.login != loggedIn {
		limit = min(limit, maxLoginRequest)
	} else if kmsg.Key(binary.BigEndian.Uint16(head[4:])) != kmsg.Produce {
		limit = min(limit, maxOtherRequest)
	}
	_, err = r.in.Discard(4)
	return limit, err
}

// decode sets the header's fields and r.body, which refers to frame.
func (r *request) decode(frame []byte) (*api, error) {
	in := kbin.Reader{Src: frame}
	key, version := kmsg.Key(in.Int16()), in.Int16()
	r.correlation = in.Int32()
	if id := in.NullableString(); id != nil {
		r.clientID = *id
	}
	api := findAPI(key)
	switch {
	case !in.Ok():
		return nil, errors.New("a request's header is incomplete")
	case api == nil:
		return nil, fmt.Errorf("the request %s (%d) is not supported", key.Name(), key)
	case !r.login.allows(key):
		return nil, fmt.Errorf("the request %s came before the login", key.Name())
	}
	r.body = key.Request()
	r.body.SetVersion(version)
	if !api.has(version) && key == kmsg.ApiVersions { // whose answer says which versions there are
		return api, nil
	} else if !api.has(version) {
		return nil, fmt.Errorf("version %d of %s is not supported", version, key.Name())
	}
	if r.body.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	size, err := decodedSize(r.body, in.Src)
	if err == nil {
		err = r.lease.resize(r.ctx, size)
	}
	if err == nil {
		err = cmp.Or(completeness(in.Ok()), r.body.ReadFrom(in.Src))
	}
	if err != nil {
		return nil, fmt.Errorf("a %s request could not be read: %w", key.Name(), err)
	}
	return api, nil
}

func completeness(ok bool) error {
	if ok {
		return nil
	}
	return kbin.ErrNotEnoughData
}

// decodedSize bounds the memory of a request. A produce request is too large for decodedFactor, so its
// lists are counted before kmsg allocates them.
func decodedSize(body kmsg.Request, data []byte) (int, error) {
	if body.Key() != kmsg.Produce.Int16() {
		return len(data) * decodedFactor, nil
	}
	if body.GetVersion() < minProduceVersion {
		return 0, fmt.Errorf("version %d is for message formats before Kafka 0.11", body.GetVersion())
	}
	const entrySize = 512
	in := kbin.Reader{Src: data}
	_, _, _ = in.UnsafeNullableString(), in.Int16(), in.Int32() // the transaction, acks and timeout
	topics := max(int(in.ArrayLen()), 0)
	entries := topics
	for ; topics > 0 && entries <= maxProduceEntries; topics-- {
		in.UnsafeString()
		partitions := max(int(in.ArrayLen()), 0)
		for entries += partitions; partitions > 0 && entries <= maxProduceEntries; partitions-- {
			_, _ = in.Int32(), in.NullableBytes()
		}
	}
	if entries > maxProduceEntries {
		return 0, fmt.Errorf("it has more than %d topics and partitions", maxProduceEntries)
	}
	return len(data) + entries*entrySize, completeness(in.Ok())
}

func (r *request) encode(response kmsg.Response) []byte {
	frame := kbin.AppendInt32(newBuffer(r.responseSize + 4)[:4], r.correlation)
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		frame = append(frame, 0) // no tags
	}
	frame = response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}
