package log

const transactionalBit = 0x10

// Transaction reports whether the batch holds records of a Kafka transaction, and returns
// the producer's id.
func (b Batch) Transaction() (producer int64, ok bool) {
	return int64(be.Uint64(b[producerAt:])), b.attributes()&(transactionalBit|controlBit) == transactionalBit
}

// Marker reports whether the batch, which must be complete, is the commit or abort marker
// that ends a producer's transaction.
func (b Batch) Marker() (producer int64, committed, ok bool) {
	if b.attributes()&(transactionalBit|controlBit|codecMask) != transactionalBit|controlBit {
		return 0, false, false
	}
	// The key of a marker's only record is a version and a type.
	const abort, commit = 0, 1
	d, r := Decoder{rest: b[HeaderSize:], left: 1, span: b.span(), lastDelta: -1}, Record{}
	if err := d.Next(&r); err != nil || len(r.Key) < 4 {
		return 0, false, false
	}
	kind := be.Uint16(r.Key[2:])
	return int64(be.Uint64(b[producerAt:])), kind == commit, kind == commit || kind == abort
}
