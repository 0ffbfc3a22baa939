package partition_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// recovers checks a disk that must hold the log up to lowest, and up to durable if
// the power fails during recovery.
func (c *crashRun) recovers(m moment, disk *sim.Disk, lowest, durable int64, crashRecovery bool) error {
	defer disk.Mount()()
	dir := disk.Path("data", "log-0")
	if err := c.readsUnrecovered(m, disk, dir, lowest); err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	sealed, err := linkSealed(disk, dir)
	if err != nil {
		return err
	}
	hunting := c.without != "" && !c.dry
	c.skipped = c.skipped && !hunting
	var p *partition.Partition
	var watched interface{ Load() int64 }
	if crashRecovery {
		watched = constant(durable)
	}
	moments, err := c.watch(disk, watched, func() (err error) {
		if m.step == "repair" {
			if _, err := partition.Repair(context.Background(), dir, partition.RepairOptions{Tier: storeAt(disk.Path())}); err != nil {
				return err
			}
		}
		p, err = partition.Open(dir, withStore(disk.Path(), c.opts))
		return err
	})
	if err != nil {
		return err
	}
	for path, want := range sealed {
		if got, _ := vfs.ReadFile(path); !bytes.Equal(got, want) {
			err = fmt.Errorf("recovery changed the sealed %s in place", filepath.Base(path))
		}
	}
	if hunting && !c.skipped {
		moments = nil
	}
	err = errors.Join(err, c.carriesOn(m, disk, p, lowest), p.Close())
	if u := disk.Usage(); err == nil && u.Files+u.Mappings > 0 {
		err = fmt.Errorf("left open: %+v", u)
	}
	for _, again := range moments {
		again.step, again.before, again.after, again.inRecovery = m.step, m.before, m.after, true
		if err == nil && (m.step != "repair" || c.chance.IntN(8) == 0) { // a repair has many more operations
			err = c.check(again)
		}
	}
	return err
}

// linkSealed links each sealed .log, as a backup would, while a truncation is
// pending. It returns the contents of the links.
func linkSealed(disk *sim.Disk, dir string) (links map[string][]byte, err error) {
	all, _ := vfs.List(dir)
	links = map[string][]byte{}
	for _, name := range all {
		base, sealed := strings.CutSuffix(name, ".seal")
		if link := disk.Path(base); sealed && slices.Contains(all, "seglog.truncate") && disk.Link(filepath.Join(dir, base+".log"), link) == nil {
			if links[link], err = vfs.ReadFile(link); err != nil {
				return nil, err
			}
		}
	}
	return links, nil
}

func (c *crashRun) readsUnrecovered(m moment, disk *sim.Disk, dir string, lowest int64) error {
	if strings.HasSuffix(m.step, "backup") || m.step == "the end of truncate" { // which must not reach it through a link
		if err := m.after.backupsHold(disk.Path(), m.step == "backup"); err != nil {
			return err
		}
	}
	p, err := partition.Open(dir, withStore(disk.Path(), Options{ReadOnly: true}))
	if m.step == "create" && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	state, err := m.allows(p, lowest)
	if err == nil && p.EndOffset() < state.end {
		state = m.before // what the step changed may lie beyond the end
	}
	if err = errors.Join(err, p.Close()); m.step == "repair" && errors.Is(err, partition.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	for name, kept := range state.setAside {
		if got, err := vfs.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, kept) {
			return errors.Join(err, fmt.Errorf("%s does not hold the bytes that Repair gave up", name))
		}
	}
	// What a crash takes from the indexes and seals, the next open has to scan for.
	if m.inRecovery || slices.Contains([]string{"adopt", "truncate", "repair"}, m.step) {
		return nil
	}
	report, _ := partition.Verify(context.Background(), dir, partition.VerifyOptions{})
	for _, d := range report.Damage {
		if !strings.HasPrefix(filepath.Base(d.Path), "seglog.") { // one of two slots may be torn
			return fmt.Errorf("damage: %v", d)
		}
	}
	return nil
}

// carriesOn checks that what recovery shows is durable, and that the log goes on from there.
func (c *crashRun) carriesOn(m moment, disk *sim.Disk, p *partition.Partition, lowest int64) error {
	state, err := m.allows(p, lowest)
	if err != nil {
		return err
	}
	state = state.clone()
	state.truncate(p.EndOffset())
	if err := errors.Join(state.answers(p, c.chance.Int64N(state.end+1), epoch.Add(time.Duration(c.chance.IntN(30))*time.Hour)), sizesMatch(p, disk)); err != nil {
		return err
	}
	if c.chance.IntN(2) == 0 {
		record := Record{Time: epoch.Add(1000 * day), Value: []byte("after the crash")}
		if state.overrides["message.timestamp.type"] == "" {
			err = errors.Join(p.AppendAt(state.end, record), p.Sync())
			state.append([]Record{record})
		}
	}
	image := disk.Crash(c.chance)
	defer image.Mount()()
	again, openErr := partition.Open(image.Path("data", "log-0"), withStore(image.Path(), Options{ReadOnly: true}))
	if openErr == nil {
		openErr = errors.Join(state.holds(again, state.end), again.Close())
	}
	if err = errors.Join(err, openErr); err != nil {
		return fmt.Errorf("after recovery and a second crash: %w", err)
	}
	if c.opts.Tier != nil && c.chance.IntN(3) == 0 {
		return catchesUp(state, disk.Path(), p)
	}
	return nil
}

// sizesMatch checks that a partition that has just opened reports the .log files that there are.
func sizesMatch(p *partition.Partition, disk *sim.Disk) error {
	dir, reported, found := disk.Path("data", "log-0"), map[string]int64{}, map[string]int64{}
	for _, s := range p.Segments() {
		if s.Tier != partition.TierCold {
			reported[file(dir, s.BaseOffset, ".log")] = s.Bytes
		}
	}
	all, err := vfs.List(dir)
	for _, name := range all {
		if info, _ := vfs.Stat(filepath.Join(dir, name)); strings.HasSuffix(name, ".log") {
			found[filepath.Join(dir, name)] = info.Size
		}
	}
	if !maps.Equal(reported, found) {
		return fmt.Errorf("the segments are reported as %v, but the files are %v", reported, found)
	}
	return err
}

const rotPlaces = 5 // four slots and a batch

// survivesRot follows a power cut with a flipped bit: in one slot of a side file,
// which changes nothing or is ErrCorrupt, or in a marked batch, which is ErrCorrupt.
func (c *crashRun) survivesRot(m moment, lowest int64, place int) error {
	if m.step == "create" || m.step == "adopt" || m.step == "repair" {
		return nil
	}
	disk := m.disk.Crash(c.chance)
	defer disk.Mount()()
	dir, inBatch := disk.Path("data", "log-0"), place == rotPlaces-1
	last := min(m.before.marked, m.after.marked) - 1
	if !inBatch {
		disk.Rot(filepath.Join(dir, []string{"seglog.checkpoint", "seglog.settings"}[place/2]), 20+4096*int64(place%2), 1)
	} else if path, at, batch, _ := findBatch(dir, last); batch == nil || last < m.after.start || m.step == "truncate" {
		return nil
	} else {
		disk.Rot(path, at+batch.Size()-1, 1)
	}
	p, err := partition.Open(dir, withStore(disk.Path(), c.opts))
	if err == nil {
		inBatch = inBatch && tierOf(p, last) != partition.TierCold // or else the file was one that eviction left
		var state *model
		if state, err = m.allows(p, lowest); err == nil && !inBatch {
			err = catchesUp(state, disk.Path(), p)
		}
		err = errors.Join(err, p.Close())
	}
	if inBatch || err != nil {
		err = expect(err, partition.ErrCorrupt)
	}
	if err != nil {
		return fmt.Errorf("with rot: %w", err)
	}
	return nil
}
