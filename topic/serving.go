package topic

import (
	"context"
	"sync"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/log"
)

func init() {
	serving.Topic = func(t interface{ Groups() ([]string, error) }) serving.TopicMethods { return servedTopic{t.(*Topic)} }
	serving.Dir = func(d interface{ Topics() ([]string, error) }) serving.DirMethods { return servedDir{d.(*Dir)} }
}

// These have the methods that package serving documents.
type (
	servedTopic struct{ *Topic }
	servedDir   struct{ *Dir }
)

func (t servedTopic) AppendBatch(ctx context.Context, n int, batch log.Checked, after serving.Pending) (serving.Pending, error) {
	p, err := t.Partition(n)
	if err != nil {
		return nil, err
	}
	if batch.HasKeys() && !t.state.Load().metadata.Keyed {
		if err := t.markKeyedContext(ctx); err != nil {
			return nil, opError("append to topic", t.name, err)
		}
	}
	return serving.Partition(p).AppendBatch(ctx, batch, after), nil
}

func (d servedDir) Path() (string, error) {
	err := d.catalog.handle.CheckInPlace()
	return d.catalog.String(), opError("find", d.catalog.String(), d.unlessClosed(err))
}

func (d servedDir) Done() <-chan struct{} { return d.ctx.Done() }

func (d servedDir) ReadOnly() bool { return d.opts.Defaults.ReadOnly }

func (d servedDir) ClaimGroup(name string) (release func(), err error) {
	if err := d.writable(); err != nil {
		return nil, opError("claim group", name, err)
	}
	if _, taken := d.claims.LoadOrStore(name, nil); taken {
		return nil, opError("claim group", name, ErrGroupActive)
	}
	release = sync.OnceFunc(func() { d.claims.Delete(name) })
	// A Join tests the claim under roster.mu, so it either fails or is counted here.
	for _, t := range d.open.all() {
		if t.roster.hasMembers(name) {
			release()
			return nil, opError("claim group", name, ErrGroupActive)
		}
	}
	return release, nil
}
