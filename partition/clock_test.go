package partition_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

const decade = 3650 * day

// clockedLog is a partition with a fake clock, which keeps its log messages.
type clockedLog struct {
	*partition.Partition
	clock
	t        *testing.T
	disk     *sim.Disk
	opts     Options
	messages []string
}

func withClockedLog(t *testing.T, name string, opts Options, test func(*testing.T, *clockedLog)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := &clockedLog{t: t, disk: sim.New().Use(t), opts: opts}
			l.opts.Clock = l.Now
			l.opts.Logger = slog.New(onLog(func(line string) { l.messages = append(l.messages, line) }))
			l.Partition = open(t, l.disk.Path("log"), l.opts)
			test(t, l)
		})
	})
}

func (l *clockedLog) appendOffBy(wrong time.Duration) {
	l.Add(wrong)
	fill(l.t, l.Partition, 1)
	l.Add(-wrong)
}

func (l *clockedLog) lastTime() time.Time {
	r, err := l.Get(l.t.Context(), l.EndOffset()-1)
	require.NoError(l.t, err)
	return r.Time.UTC()
}

// requireKeptAWeek requires that the last record, which was just appended, expires after
// the default retention time and not before.
func (l *clockedLog) requireKeptAWeek() {
	l.t.Helper()
	require.NoError(l.t, l.Roll())
	l.Add(7*day - time.Minute)
	retain(l.t, l.Partition)
	require.Less(l.t, l.StartOffset(), l.EndOffset(), "it expired early")
	l.Add(2 * time.Minute)
	retain(l.t, l.Partition)
	require.Equal(l.t, l.EndOffset(), l.StartOffset(), "it did not expire")
}

var restarts = map[string]func(*clockedLog){
	"no restart": func(*clockedLog) {},
	"restart":    func(l *clockedLog) { l.Partition = reopen(l.t, l.Partition, l.disk.Path("log"), l.opts) },
	"kill": func(l *clockedLog) {
		synctest.Wait()
		l.disk = l.disk.Kill().Use(l.t)
		l.Partition = open(l.t, l.disk.Path("log"), l.opts)
	},
}

var appendTime = map[string]string{"message.timestamp.type": "LogAppendTime"}

func TestARemovedRecordHoldsNoStampAhead(t *testing.T) {
	for how, removeLast := range map[string]func(*partition.Partition) error{
		"truncated": func(p *partition.Partition) error { return p.TruncateFrom(p.EndOffset() - 1) },
		"deleted":   func(p *partition.Partition) error { return p.DeleteBefore(p.EndOffset()) },
	} {
		for name, restart := range restarts {
			inEachMode(t, func(t *testing.T, opts Options) {
				opts.Properties = appendTime
				withClockedLog(t, how+", "+name, opts, func(t *testing.T, l *clockedLog) {
					fill(t, l.Partition, 1)
					l.appendOffBy(decade)
					require.NoError(t, removeLast(l.Partition))
					for range 3 {
						restart(l)
						l.Add(time.Hour)
						require.Zero(t, l.Stats().AppendTimeAhead)
						fill(t, l.Partition, 1)
						require.Equal(t, l.Now(), l.lastTime())
					}
					require.Empty(t, l.messages)
					l.requireKeptAWeek()
				})
			})
		}
	}
}

func TestAHeldStampIsReported(t *testing.T) {
	withClockedLog(t, "", Options{Properties: appendTime}, func(t *testing.T, l *clockedLog) {
		follower := open(t, l.disk.Path("log"), Options{ReadOnly: true, Clock: l.Now})
		l.appendOffBy(decade)
		l.Add(day)
		require.Equal(t, decade-day, l.Stats().AppendTimeAhead)
		require.Equal(t, decade-day, follower.Stats().AppendTimeAhead)
		fill(t, l.Partition, 3)
		require.Equal(t, epoch.Add(decade), l.lastTime())
		require.Len(t, l.messages, 1)
		require.Contains(t, l.messages[0], "held ahead of the clock")

		l.requireKeptAWeek()
		require.Zero(t, l.Stats().AppendTimeAhead)
		fill(t, l.Partition, 1)
		require.Equal(t, l.Now(), l.lastTime())
	})
}

func TestOneBadReadingDoesNotChangeWhenRecordsExpire(t *testing.T) {
	for policyName, policy := range map[string]retention.Policy{"MaxAge": nil, "MaxWriteAge": retention.MaxWriteAge(7 * day)} {
		for direction, wrong := range map[string]time.Duration{"ahead": decade, "behind": -decade} {
			for name, restart := range restarts {
				name = strings.Join([]string{policyName, direction, name}, ", ")
				for _, rolled := range []bool{false, true} {
					withClockedLog(t, name, Options{Retention: policy}, func(t *testing.T, l *clockedLog) {
						fill(t, l.Partition, 1)
						l.appendOffBy(wrong)
						if rolled {
							require.NoError(t, l.Roll())
						}
						restart(l)
						l.Add(time.Hour)
						fill(t, l.Partition, 1)
						require.NoError(t, l.Roll())
						restart(l)
						segments := slices.DeleteFunc(l.Segments(), func(s partition.Segment) bool { return s.Active })
						require.True(t, slices.IsSortedFunc(segments, func(a, b partition.Segment) int { return a.WrittenAt.Compare(b.WrittenAt) }))
						require.Equal(t, l.Now(), segments[len(segments)-1].WrittenAt.UTC())
						require.Empty(t, retain(t, l.Partition).Dropped)
						l.requireKeptAWeek()
					})
				}
			}
		}
	}
}

func TestAQuietLogExpiresAfterAReadingFarAhead(t *testing.T) {
	for _, rolled := range []bool{false, true} {
		withClockedLog(t, "", Options{}, func(t *testing.T, l *clockedLog) {
			l.appendOffBy(decade)
			if rolled {
				require.NoError(t, l.Roll())
			}
			for range 8 {
				require.Empty(t, runRetention(t, l.Partition).Dropped)
				l.Add(day)
			}
			require.Len(t, runRetention(t, l.Partition).Dropped, 1)
		})
	}
}

func TestAClockThatComesBackInStepsDropsNothingFresh(t *testing.T) {
	for name, restart := range restarts {
		withClockedLog(t, name, Options{}, func(t *testing.T, l *clockedLog) {
			fill(t, l.Partition, 1)
			for _, step := range []time.Duration{-decade, decade - 30*day, 29 * day, day} {
				require.NoError(t, l.Roll())
				l.Add(step)
				restart(l)
				require.Empty(t, runRetention(t, l.Partition).Dropped, "after a step of %v", step)
				fill(t, l.Partition, 1)
			}
			l.requireKeptAWeek()
		})
	}
}

func TestASmallStepBackKeepsNothingLonger(t *testing.T) {
	withClockedLog(t, "", Options{}, func(t *testing.T, l *clockedLog) {
		fill(t, l.Partition, 1)
		l.appendOffBy(-time.Minute)
		fill(t, l.Partition, 1)
		require.NoError(t, l.Roll())
		l.Add(7*day + time.Second)
		fill(t, l.Partition, 1)
		require.Len(t, retain(t, l.Partition).Dropped, 1)
	})
}

func TestOneBadReadingDoesNotLastInTheColdTier(t *testing.T) {
	for _, wrong := range []time.Duration{decade, -decade} {
		l := newTwoTiers(t, 10)
		l.opts.Retention, l.opts.Properties = retention.Forever(), map[string]string{"local.retention.ms": "86400000"}
		l.reopen(t, l.opts)
		l.clock.Add(wrong)
		fill(t, l.Partition, 1)
		require.NoError(t, l.Roll())
		runRetention(t, l.Partition)
		l.clock.Add(-wrong)

		runRetention(t, l.Partition)
		archives, err := partition.Archives(t.Context(), l.store, "")
		require.NoError(t, err)
		require.Equal(t, epoch, archives[0].Time.UTC())

		l.clock.Add(2 * day)
		runRetention(t, l.Partition)
		require.Equal(t, "ccl", tiers(l.Partition))

		fill(t, l.Partition, 1)
		l.opts.Retention = nil
		l.reopen(t, l.opts)
		require.NoError(t, l.Roll())
		l.clock.Add(8 * day)
		require.Len(t, runRetention(t, l.Partition).Dropped, 3)
	}
}
