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

// checkRecovery opens the disk that a crash left, on which the log must reach lowestEnd. With crashAgain,
// it also cuts the power before each operation of that recovery, after which the log must reach durableEnd.
func (c *crashRun) checkRecovery(point crashPoint, disk *sim.Disk, lowestEnd, durableEnd int64, crashAgain bool) error {
	defer disk.Mount()()
	dir := disk.Path("data", "log-0")
	// In this mode nothing can go wrong until recovery has skipped a sync, so nothing is checked before.
	awaitsSkip := c.mode == killBeforeSyncs && !point.inRecovery
	if awaitsSkip {
		c.skipped = false
	} else if err := c.checkBeforeRecovery(point, disk, dir, lowestEnd); err != nil {
		return fmt.Errorf("read-only: %w", err)
	}
	sealed, err := linkSealed(disk, dir)
	if err != nil {
		return err
	}
	var p *partition.Partition
	acked := func() int64 { return durableEnd }
	wanted := func(sim.Op) bool { return crashAgain && (c.skipped || !awaitsSkip) }
	points, err := c.crashPointsOf(disk, acked, wanted, func() (err error) {
		if point.step == "repair" && durableEnd == point.before.end { // until the step has synced, it has done no damage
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
	if awaitsSkip && !c.skipped {
		return p.Close()
	}
	for path, want := range sealed {
		if got, _ := vfs.At(path).ReadFile(); !bytes.Equal(got, want) {
			err = fmt.Errorf("recovery changed the sealed %s in place", filepath.Base(path))
		}
	}
	err = errors.Join(err, c.checkRecovered(point, disk, p, lowestEnd), p.Close())
	if u := disk.Usage(); err == nil && u.Files+u.Mappings > 0 {
		err = fmt.Errorf("left open: %+v", u)
	}
	for _, again := range points {
		again.step, again.before, again.after = point.step, point.before, point.after
		again.inRecovery = true
		if err == nil && (point.step != "repair" || c.random.IntN(8) == 0) { // a repair has many more operations
			err = c.check(again)
		}
	}
	return err
}

// linkSealed hard-links each sealed .log, as a backup would, if a truncation is
// pending. It returns the contents of the links.
func linkSealed(disk *sim.Disk, dir string) (links map[string][]byte, err error) {
	all, _ := vfs.At(dir).List()
	links = map[string][]byte{}
	for _, name := range all {
		base, sealed := strings.CutSuffix(name, ".seal")
		if !sealed || !slices.Contains(all, "seglog.truncate") {
			continue
		}
		link := disk.Path(base)
		if err := vfs.At(filepath.Join(dir, base+".log")).Link(vfs.At(link)); err != nil {
			continue // the truncation has already removed the .log
		}
		links[link], err = vfs.At(link).ReadFile()
		if err != nil {
			return nil, err
		}
	}
	return links, nil
}

func (c *crashRun) checkBeforeRecovery(point crashPoint, disk *sim.Disk, dir string, lowestEnd int64) error {
	if strings.HasSuffix(point.step, "backup") || point.step == "the end of truncate" || point.step == "the end of reset" { // a truncation must not change a backup through a hard link
		if err := point.after.checkBackups(disk.Path(), point.step == "backup"); err != nil {
			return err
		}
	}
	p, err := partition.Open(dir, withStore(disk.Path(), Options{ReadOnly: true}))
	if point.step == "create" && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	state, err := point.matchingModel(p, lowestEnd)
	if err == nil && p.EndOffset() < state.end {
		state = point.before // what the step changed may lie beyond the end
	}
	err = errors.Join(err, p.Close())
	if point.step == "repair" && errors.Is(err, partition.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	for name, kept := range state.quarantined {
		if got, err := vfs.At(filepath.Join(dir, name)).ReadFile(); err != nil || !bytes.Equal(got, kept) {
			return errors.Join(err, fmt.Errorf("%s does not hold the bytes that Repair quarantined", name))
		}
	}
	if point.step == "the end of erase" {
		if err := state.checkIndexIsExact(dir); err != nil {
			return err
		}
	}
	// In these cases a crash may leave indexes and seals for the next Open to rebuild, so Verify is skipped.
	if point.inRecovery || slices.Contains([]string{"adopt", "truncate", "reset", "repair"}, point.step) {
		return nil
	}
	report, _ := partition.Verify(context.Background(), dir, partition.VerifyOptions{})
	for _, d := range report.Damage {
		if !strings.HasPrefix(filepath.Base(d.Path), "seglog.") || strings.HasSuffix(d.Path, ".keys") { // one of two slots may be torn
			return fmt.Errorf("damage: %v", d)
		}
	}
	return nil
}

// checkRecovered checks that the recovered log matches the model, accepts an append, and survives a second crash.
func (c *crashRun) checkRecovered(point crashPoint, disk *sim.Disk, p *partition.Partition, lowestEnd int64) error {
	state, err := point.matchingModel(p, lowestEnd)
	if err != nil {
		return err
	}
	state = state.clone()
	state.truncate(p.EndOffset())
	if err := errors.Join(state.checkLookups(p, c.random.Int64N(state.end+1), epoch.Add(time.Duration(c.random.IntN(30))*time.Hour)), checkSizes(p, disk)); err != nil {
		return err
	}
	if c.random.IntN(2) == 0 {
		record := Record{Time: epoch.Add(1000 * day), Key: []byte("new"), Value: []byte("after the crash")}
		if state.overrides["message.timestamp.type"] == "" {
			err = errors.Join(p.AppendAt(state.end, record), p.Sync())
			state.append([]Record{record})
		}
	}
	image := disk.Crash(c.random)
	defer image.Mount()()
	again, openErr := partition.Open(image.Path("data", "log-0"), withStore(image.Path(), Options{ReadOnly: true}))
	if openErr == nil {
		openErr = errors.Join(state.checkState(again, state.end), again.Close())
	}
	err = errors.Join(err, openErr)
	if err != nil {
		return fmt.Errorf("after recovery and a second crash: %w", err)
	}
	if c.opts.Tier != nil && c.random.IntN(3) == 0 {
		return checkStoreCatchesUp(state, disk.Path(), p)
	}
	return nil
}

// checkSizes checks that Segments, just after Open, agrees with the .log files on the disk.
func checkSizes(p *partition.Partition, disk *sim.Disk) error {
	dir, reported, found := disk.Path("data", "log-0"), map[string]int64{}, map[string]int64{}
	for _, s := range p.Segments() {
		if s.Tier != partition.TierCold {
			reported[file(dir, s.BaseOffset, ".log")] = s.Bytes
		}
	}
	all, err := vfs.At(dir).List()
	for _, name := range all {
		if info, _ := vfs.At(filepath.Join(dir, name)).Stat(); strings.HasSuffix(name, ".log") {
			found[filepath.Join(dir, name)] = info.Size
		}
	}
	if !maps.Equal(reported, found) {
		return fmt.Errorf("the segments are reported as %v, but the files are %v", reported, found)
	}
	return err
}

const corruptionTargets = 5 // the two slots of the checkpoint, the two of the settings, and a batch

// checkCorruption follows a power cut with a flipped bit. In one slot of a side file, that must change
// nothing or give ErrCorrupt. In a batch below the recovery point, it must give ErrCorrupt.
func (c *crashRun) checkCorruption(point crashPoint, lowestEnd int64, target int) error {
	if point.step == "create" || point.step == "adopt" || point.step == "repair" {
		return nil
	}
	disk := point.disk.Crash(c.random)
	defer disk.Mount()()
	dir, inBatch := disk.Path("data", "log-0"), target == corruptionTargets-1
	last := min(point.before.recoveryPoint, point.after.recoveryPoint) - 1
	if !inBatch {
		path, at := filepath.Join(dir, []string{"seglog.checkpoint", "seglog.settings"}[target/2]), 20+4096*int64(target%2)
		if info, err := vfs.At(path).Stat(); err != nil || info.Size <= at {
			return errors.Join(fmt.Errorf("%s did not survive whole", filepath.Base(path)), err)
		}
		disk.Rot(path, at, 1)
	} else if path, at, batch, _ := findBatch(dir, last); batch == nil || last < point.after.start || mayIgnoreOldFiles(point) {
		return nil
	} else {
		disk.Rot(path, at+batch.Size()-1, 1)
	}
	p, err := partition.Open(dir, withStore(disk.Path(), c.opts))
	if err == nil {
		inBatch = inBatch && tierOf(p, last) != partition.TierCold // a .log left over from an eviction is never read
		var state *model
		state, err = point.matchingModel(p, lowestEnd)
		if err == nil && !inBatch {
			err = checkStoreCatchesUp(state, disk.Path(), p)
		}
		err = errors.Join(err, p.Close())
	}
	if inBatch || err != nil {
		err = expect(err, partition.ErrCorrupt)
	}
	if err != nil {
		return fmt.Errorf("with a flipped bit: %w", err)
	}
	return nil
}

// mayIgnoreOldFiles reports whether the crash may have left a .log that recovery removes unread.
func mayIgnoreOldFiles(point crashPoint) bool {
	isPending := point.step == "retain" && point.after.removable != nil
	return isPending || slices.Contains([]string{"truncate", "reset", "compact", "erase"}, point.step)
}
