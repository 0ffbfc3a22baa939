package topic

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/pace"
)

const (
	// pollInterval is how often a Dir looks for the changes of other processes.
	pollInterval = 500 * time.Millisecond
	// pollOverlapAfter is how long a poll waits for one topic before it goes on to the next.
	pollOverlapAfter = 100 * time.Millisecond
)

// poller applies the overrides that other processes store with Alter. In a read-only Dir it also
// picks up the partitions that the writer adds, and closes the topics that the writer deletes.
//
// A poll rereads the topics whose stamps have changed, and those that are due. It also takes one
// more in turn, to find the changes that leave no stamp, such as a broker's.
type poller struct {
	dir     *Dir
	running sync.WaitGroup

	seen  stamps
	turns []*Topic

	mu  sync.Mutex
	due map[*Topic]bool
}

func (p *poller) run() {
	// Under a test's fake clock the polls grow rare, until this process changes a topic.
	changed := make(chan struct{}, 1)
	if pace.FakeClock() {
		defer pace.Listen(p.dir.catalog.String(), func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})()
	}
	pacer, wait := pace.New(pollInterval, time.Minute), pollInterval
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		select {
		case <-p.dir.ctx.Done():
			return
		case <-changed:
			pacer.Reset()
			if wait == pollInterval {
				continue
			}
		case <-timer.C:
			p.poll()
		}
		wait = pacer.Next()
		timer.Reset(wait)
	}
}

func (p *poller) poll() {
	if len(p.turns) == 0 {
		p.turns = p.dir.open.all()
	}
	if len(p.turns) == 0 {
		return
	}
	p.markDue(p.turns[0])
	p.turns[0], p.turns = nil, p.turns[1:]
	if now := p.dir.catalog.readStamps(); now != p.seen {
		changed := now.changedSince(&p.seen)
		for _, t := range p.dir.open.all() {
			if changed(t.name) {
				p.markDue(t)
			}
		}
		p.seen = now
	}
	for _, t := range p.takeDue() {
		if t.ctx.Err() == nil {
			p.refresh(t)
		}
	}
}

func (p *poller) refresh(t *Topic) {
	if stuck := t.polling.Swap(true); stuck {
		p.markDue(t)
		return
	}
	startAndWait(&p.running, pollOverlapAfter, func() {
		defer t.polling.Store(false)
		if err := catch(t.refresh); err != nil && t.ctx.Err() == nil {
			p.dir.warn("a topic's metadata could not be reloaded", t.name, err)
			p.markDue(t)
		}
	})
}

// markDue has the next poll reread a topic.
func (p *poller) markDue(t *Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due == nil {
		p.due = map[*Topic]bool{}
	}
	p.due[t] = true
}

func (p *poller) takeDue() []*Topic {
	p.mu.Lock()
	defer p.mu.Unlock()
	due := p.due
	p.due = nil
	return slices.Collect(maps.Keys(due))
}
