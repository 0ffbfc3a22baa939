package kafkaserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// refusal is an error that has its code in the protocol.
type refusal struct {
	code    *kerr.Error
	message string
}

func refuse(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func (e *refusal) Error() string { return e.message }
func (e *refusal) Unwrap() error { return e.code }

var (
	errReadOnly       = refuse(kerr.TopicAuthorizationFailed, "the server is read-only")
	errNoTransactions = refuse(kerr.TransactionalIDAuthorizationFailed, "seglog has no transactions; leave transactional.id unset")
)

// codes translates the library's errors. The first that matches counts.
var codes = []struct {
	cause error
	code  *kerr.Error
}{
	{partition.ErrUnknownOutcome, kerr.KafkaStorageError},
	{partition.ErrClosed, kerr.NotLeaderForPartition},
	{fs.ErrClosed, kerr.NotLeaderForPartition}, // a file of a closed partition
	{context.Canceled, kerr.NotLeaderForPartition},
	{topic.ErrNotFound, kerr.UnknownTopicOrPartition},
	{topic.ErrName, kerr.InvalidTopicException},
	{topic.ErrExists, kerr.TopicAlreadyExists},
	{topic.ErrKeysMove, kerr.PolicyViolation},
	{partition.ErrOutOfRange, kerr.OffsetOutOfRange},
	{partition.ErrTooLarge, kerr.MessageTooLarge},
	{partition.ErrTimestamp, kerr.InvalidTimestamp},
	{partition.ErrSetting, kerr.InvalidConfig},
	{partition.ErrConflict, kerr.OutOfOrderSequenceNumber},
	{fs.ErrInvalid, kerr.InvalidRecord},
}

// code returns the protocol's code for an error, which may be nil. It logs a failure of the log.
func (s *server) code(err error) int16 {
	if err == nil {
		return 0
	} else if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known.Code
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return c.code.Code
		}
	}
	s.logger.Error("a Kafka client's request failed", "error", err)
	return kerr.KafkaStorageError.Code
}

// explain is code, with a message for the responses that have one.
func (s *server) explain(err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	return s.code(err), new(fmt.Sprintf("%.1000s", err.Error())) // the protocol's strings end at 32 KiB
}

// writable returns an error if the server is read-only.
func (s *server) writable() error {
	if s.opts.ReadOnly {
		return errReadOnly
	}
	return nil
}
