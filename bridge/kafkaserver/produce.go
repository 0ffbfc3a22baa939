package kafkaserver

import (
	"errors"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// maxExpandedBatch bounds the records of a compressed batch, which must be decompressed to be checked.
const maxExpandedBatch = 64 << 20

// initProducerID draws each ID at random, so that none needs to be stored. They lie above those of
// a broker whose log was adopted.
func (r *request) initProducerID(in *kmsg.InitProducerIDRequest, out *kmsg.InitProducerIDResponse) {
	out.ProducerID, out.ProducerEpoch = -1, -1
	switch {
	case in.TransactionalID != nil:
		out.ErrorCode = r.code(errNoTransactions)
	case r.opts.ReadOnly:
		out.ErrorCode = kerr.ClusterAuthorizationFailed.Code
	default:
		out.ProducerID, out.ProducerEpoch = 1<<32+rand.Int64N(1<<62), 0
	}
}

// queuedBatch is what became of one partition's batch. It refers to none of the request's memory.
type queuedBatch struct {
	partition *partition.Partition
	// The batch is pending, or was refused with err, or else is a duplicate of the one at offset.
	pending    serving.Pending
	err        error
	offset     int64
	appendTime bool // the log may have set its time
}

// produce queues the batches, and returns a function that waits for them.
func (r *request) produce(in *kmsg.ProduceRequest) (answer func() kmsg.Response) {
	out, acks := in.ResponseKind().(*kmsg.ProduceResponse), in.Acks
	var batches []queuedBatch
	for _, t := range in.Topics {
		answered := kmsg.NewProduceResponseTopic()
		answered.Topic = t.Topic
		for _, p := range t.Partitions {
			b, err := r.queue(in, t.Topic, p.Partition, p.Records)
			if b.err = err; err != nil && acks == 0 {
				r.closeAfter = err // which is the only way to tell the client
			}
			result := kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.BaseOffset = p.Partition, -1
			batches, answered.Partitions = append(batches, b), append(answered.Partitions, result)
		}
		out.Topics = append(out.Topics, answered)
	}
	r.body = nil
	return func() kmsg.Response {
		for _, t := range out.Topics {
			for i := range t.Partitions {
				if err := r.await(&batches[0], &t.Partitions[i]); err != nil && acks == 0 {
					r.closeAfter = err
				}
				batches = batches[1:]
			}
		}
		if acks == 0 {
			return nil
		}
		return out
	}
}

func (r *request) queue(in *kmsg.ProduceRequest, name string, n int32, data []byte) (b queuedBatch, err error) {
	switch {
	case in.TransactionID != nil:
		return b, errNoTransactions
	case in.Acks < -1 || in.Acks > 1:
		return b, refuse(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or all", in.Acks)
	case r.opts.ReadOnly:
		return b, errReadOnly
	}
	t, p, err := r.partition(name, n)
	if err != nil {
		return b, err
	}
	var header kmsg.RecordBatch
	checked, err := r.check(&header, data, in.Version)
	if err != nil {
		return b, err
	}
	start := func(after serving.Pending) (serving.Pending, error) {
		return serving.Topic(t).AppendBatch(r.ctx, int(n), checked, after)
	}
	if header.ProducerID < 0 {
		b.pending, err = start(nil)
	} else {
		b, err = r.producers.logOf(p).append(r.ctx, &header, start)
	}
	if errors.Is(err, errProducerUnknown) {
		r.closeAfter = err // or its next batch, which is already on the way, could be taken for its first
	}
	b.partition, b.appendTime = p, b.appendTime || log.Batch(data).HasAppendTime()
	return b, err
}

// check decodes the header, and checks the whole batch.
func (r *request) check(header *kmsg.RecordBatch, data []byte, version int16) (log.Checked, error) {
	const codecMask, firstWithZstd = 7, 7
	_ = header.ReadFrom(data) // log.Check says what is wrong
	codec := log.Codec(header.Attributes & codecMask)
	switch {
	case len(data) == 0:
		return log.Checked{}, refuse(kerr.InvalidRecord, "there is no batch")
	case codec == log.Zstd && version < firstWithZstd:
		return log.Checked{}, refuse(kerr.UnsupportedCompressionType, "zstd needs version %d of the produce request", firstWithZstd)
	case codec != log.Uncompressed:
		select {
		case r.checking <- struct{}{}:
			defer func() { <-r.checking }()
		case <-r.ctx.Done():
			return log.Checked{}, r.ctx.Err()
		}
	}
	checked, err := log.Check(data, maxExpandedBatch)
	switch {
	case errors.Is(err, log.ErrCorrupt):
		return checked, refuse(kerr.CorruptMessage, "%v", err)
	case errors.Is(err, errors.ErrUnsupported):
		return checked, refuse(kerr.InvalidRecord, "%v", err)
	case err == nil && header.ProducerID >= 0 && (header.FirstSequence < 0 || header.ProducerEpoch < 0):
		return checked, refuse(kerr.InvalidRecord, "the batch has a producer, but no sequence number or epoch")
	}
	return checked, err
}

// await goes on for a while after the server begins to stop, so that what is written is acknowledged.
func (r *request) await(b *queuedBatch, out *kmsg.ProduceResponseTopicPartition) error {
	if b.err == nil && b.pending != nil {
		b.offset, b.err = b.pending.Wait(r.aborted)
	}
	if b.err != nil {
		out.ErrorCode, out.ErrorMessage = r.explain(b.err)
		return b.err
	}
	out.BaseOffset, out.LogStartOffset = b.offset, b.partition.StartOffset()
	if b.appendTime {
		// The batch is stored, so a failure here only leaves the time out.
		if stored, _ := serving.Partition(b.partition).ReadBatches(r.aborted, nil, b.offset); len(stored) > 0 && log.Batch(stored).HasAppendTime() {
			out.LogAppendTime = log.Batch(stored).MaxTime()
		}
	}
	return nil
}
