package partition_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// The tests here run the test binary again as a child, on real files.
const childRole = "SEGLOG_TEST_CHILD"

var roles = map[string]func(dir string, opts Options) error{
	"append":  appendForever,
	"shorten": surviveShortenedFiles,
	"fill":    surviveFullDisk,
}

func runChild(role string, args []string) int {
	if err := roles[role](args[0], modes[args[1]]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func child(t *testing.T, role, dir, mode string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], dir, mode)
	cmd.Env = append(os.Environ(), childRole+"="+role)
	return cmd
}

// appendForever prints the end of the log after each batch of three.
func appendForever(dir string, opts Options) error {
	opts.SegmentBytes, opts.Retention = 20_000, retention.MaxBytes(100_000)
	opts.SyncInterval = min(opts.SyncInterval, 5*time.Millisecond)
	p, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	go retention.Run(context.Background(), 3*time.Millisecond, nil, p)
	for end := p.EndOffset(); ; end += 3 {
		if err := p.AppendAt(end, Record{Value: value(end)}, Record{Value: value(end + 1)}, Record{Value: value(end + 2)}); err != nil {
			return err
		}
		if _, err := fmt.Println(end + 3); err != nil {
			return err
		}
	}
}

func TestKillLoop(t *testing.T) {
	t.Parallel()
	for mode := range modes {
		t.Run(mode, func(t *testing.T) {
			dir := t.TempDir()
			for round := range sweep.Size(4, 10) {
				cmd := child(t, "append", dir, mode)
				cmd.Stderr = t.Output()
				out, err := cmd.StdoutPipe()
				require.NoError(t, err)
				require.NoError(t, cmd.Start())

				var acked int64
				for n, lines := 0, bufio.NewScanner(out); lines.Scan(); n++ {
					acked, err = strconv.ParseInt(lines.Text(), 10, 64)
					require.NoError(t, err)
					if n == 0 {
						_, err := partition.Open(dir, Options{})
						require.Equal(t, cmd.Process.Pid, requireAs[*partition.LockedError](t, err).PID)
					}
					if n == 1+round*37 {
						require.NoError(t, cmd.Process.Kill())
					}
				}
				require.Error(t, cmd.Wait())
				require.Positive(t, acked)

				// Every other time, the next child has to recover by itself.
				p := open(t, dir, Options{ReadOnly: round%2 == 0})
				require.Contains(t, []int64{acked, acked + 3}, p.EndOffset())
				requireValues(t, readAll(t, p), p.StartOffset(), p.EndOffset())
				require.NoError(t, p.Close())
			}
		})
	}
}

// surviveShortenedFiles truncates every file while a partition has it mapped.
func surviveShortenedFiles(dir string, opts Options) error {
	opts.SegmentBytes, opts.Properties = 100_000, map[string]string{"index.interval.bytes": "0"}
	p, err := partition.Open(dir, opts)
	for offset := int64(0); offset < 1500 && err == nil; offset++ {
		err = p.AppendAt(offset, Record{Value: value(offset)})
	}
	err = errors.Join(err, p.Sync())
	if err != nil {
		return err
	}
	if _, err := collect(p, 0); err != nil {
		return err
	}
	for _, suffix := range []string{".log", ".index", ".timeindex"} {
		if err := errors.Join(os.Truncate(file(dir, 0, suffix), 0), os.Truncate(file(dir, 1000, suffix), 0)); err != nil {
			return err
		}
		_, sealedErr := p.Get(context.Background(), 900)
		_, activeErr := collect(p, 1400)
		_, seekErr := p.OffsetAt(context.Background(), epoch)
		for _, err := range []error{sealedErr, activeErr, seekErr} {
			if err := expect(err, partition.ErrCorrupt); err != nil {
				return fmt.Errorf("with %s truncated: %w", suffix, err)
			}
		}
	}
	// If the periodic check of the active file is due, it refuses the append before it writes.
	_, err = p.Append(Record{})
	if err != nil && !errors.Is(err, partition.ErrUnknownOutcome) && !errors.Is(err, partition.ErrFailed) {
		return err
	}
	_ = p.Close() // which may well fail, but must return
	p, err = partition.Open(dir, opts)
	if err == nil {
		_, err = collect(p, 1400)
	}
	return expect(err, partition.ErrCorrupt)
}

// surviveFullDisk fills a small file system, frees space by retention, and goes on.
func surviveFullDisk(dir string, opts Options) error {
	opts.SegmentBytes, opts.Retention = 1<<20, retention.MaxBytes(2<<20)
	p, err := partition.Open(dir+"/log", opts)
	if err != nil {
		return err
	}
	padding := make([]byte, 20_000)
	appendOne := func() error { return p.AppendAt(p.EndOffset(), Record{Key: padding, Value: value(p.EndOffset())}) }
	if err := p.CommitCursor("c", 0); err != nil {
		return err
	}
	for round := range 4 {
		for err = nil; err == nil; {
			err = appendOne()
		}
		if err := expect(err, partition.ErrFull); err != nil {
			return err
		}
		if err := fillRemainingSpace(fmt.Sprint(dir, "/ballast-", round)); err != nil {
			return err
		}
		end := p.EndOffset()
		if err := errors.Join(p.Sync(), p.CommitCursor("c", end), p.DeleteBefore(p.StartOffset()+1)); err != nil {
			return err
		}
		if round%2 == 1 {
			if err := p.Close(); err != nil {
				return err
			}
			p, err = partition.Open(dir+"/log", opts)
			if err != nil {
				return err
			}
		}
		records, err := collect(p, partition.Earliest)
		for i, r := range records {
			if want := end - int64(len(records)-i); r.Offset != want || string(r.Value) != string(value(want)) {
				return fmt.Errorf("offset %d is wrong", want)
			}
		}
		_, retainErr := p.Retain(context.Background())
		if err != nil || retainErr != nil {
			return errors.Join(err, retainErr)
		}
		if err := appendOne(); err != nil {
			return fmt.Errorf("after retention: %w", err)
		}
	}
	return p.Close()
}

func fillRemainingSpace(path string) error {
	f, err := os.Create(path)
	if err != nil {
		return nil // no room even for that
	}
	for block := make([]byte, 1024); err == nil; {
		_, err = f.Write(block)
	}
	return f.Close()
}
