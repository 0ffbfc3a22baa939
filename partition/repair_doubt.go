package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/internal/cold"
)

// A store that lacks an object may be the wrong one. These checks come before a repair
// takes its word.

// confirmMissing asks the store's listing about the objects that it did not serve.
// Nothing of those can be set aside, and a later pass deletes any that is there after all.
func (p *Partition) confirmMissing(ctx context.Context, objects ...*object) error {
	if !slices.ContainsFunc(objects, (*object).missing) {
		return nil
	}
	archives, err := p.relatedArchives(ctx)
	if err != nil {
		return err
	}
	home := p.view.Load().home
	for _, o := range objects {
		if !o.missing() {
			continue
		}
		name := o.entry.Name(home.Label)
		if err := p.checkKnown(o.entry, archives); err != nil {
			return err
		}
		listing, err := p.cold.store.List(ctx, name)
		if err != nil {
			return err
		}
		if (cold.Entries{o.entry}).AnyListed(home.Label, listing) {
			return fmt.Errorf("%w: the cold store lists %s, but does not serve it; if that lasts, delete the object to give it up", ErrUnavailable, name)
		}
	}
	return nil
}

// checkKnown refuses a store that lacks a published object, unless it once had it.
func (p *Partition) checkKnown(e cold.Entry, archives []*cold.RemoteManifest) error {
	if p.cold.trusted || e.Base >= p.coldMarks().Published || slices.ContainsFunc(archives, func(a *cold.RemoteManifest) bool { return knows(a, e) }) {
		return nil
	}
	return errOldCopy(e, p.view.Load().home.Label, "neither this object nor an archive with it")
}

// knows reports whether an archive shows that its store once had an object: it names
// it, or is that of an owner that has dropped it since.
func knows(a *cold.RemoteManifest, e cold.Entry) bool {
	return slices.Contains(a.Entries, e) || a.Prefix.ID == e.Owner && e.Next <= a.Start
}

func errOldCopy(e cold.Entry, label, has string) error {
	return &CorruptError{Path: e.Name(label), Offset: e.Base, Reason: "the store has " + has + ", so it may be an old copy; " +
		"give the log's own store or, if this is all that is left of it, repair with RepairOptions.TrustTier (repair --trust-tier)"}
}

// refuseOldCopy comes before a repair's first write to the store. An archive published in
// an old copy would name the objects that it never had, which would then pass for lost.
func (p *Partition) refuseOldCopy(ctx context.Context) error {
	if p.cold.current {
		return nil
	}
	v := p.view.Load()
	listing, err := p.cold.store.List(ctx, v.home.Label+"/")
	if err != nil {
		return err
	}
	if lacking := v.uploaded.Lacking(v.home.Label, listing); len(lacking) > 0 {
		archives, err := p.relatedArchives(ctx)
		if err != nil {
			return err
		}
		for _, e := range lacking {
			if err := p.checkKnown(e, archives); err != nil && !(cold.Entries{e}).AnyListed(v.home.Label, listing) {
				return err
			}
		}
	}
	p.cold.current = true
	return nil
}

// relatedArchives returns those that can be read of this partition, its originals and its
// copies. It audits the store again, as its volume may have gone.
func (p *Partition) relatedArchives(ctx context.Context) ([]*cold.RemoteManifest, error) {
	if err := p.inspectNow(ctx); err != nil {
		return nil, err
	}
	archives, err := fetchArchives(ctx, p.opts.Tier, p.view.Load().home.Label)
	if errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnavailable) {
		err = nil
	}
	return archives, err
}

// acceptStore ends a repair that trusted its store. It forgets the uploads of local
// segments that the store lacks, for which a pass might refuse it.
func (p *Partition) acceptStore(ctx context.Context) error {
	if !p.cold.trusted || !p.cold.audited {
		return nil
	}
	p.cold.repairing = false
	return p.inspectNow(ctx)
}
