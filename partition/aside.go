package partition

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// Bytes that leave the log against its will are set aside, in a file named for
// the first offset that they held.
const (
	tornKind    segment.FileKind = ".torn"    // by recovery
	damagedKind segment.FileKind = ".damaged" // by Repair
)

type aside struct {
	path         string
	offset, size int64
}

// setAside writes a new file and returns its path. The caller syncs the directory.
func (p *Partition) setAside(offset int64, kind segment.FileKind, contents io.Reader) (string, error) {
	path := p.dir.File(offset, kind)
	for n := 2; slices.ContainsFunc(p.budget.asides, func(a aside) bool { return a.path == path }); n++ {
		path = p.dir.File(offset, segment.FileKind(fmt.Sprintf("-%d%s", n, kind)))
	}
	if err := vfs.ReplaceFile(path, contents); err != nil {
		return "", err
	}
	p.tallyAside(path, offset)
	return path, nil
}

func (p *Partition) tallyAsides(l listing) {
	p.budget.asides = nil
	for _, name := range slices.Concat(l.endingIn(string(tornKind)), l.endingIn(string(damagedKind))) {
		if offset, _, ok := segment.ParseName(name); ok {
			p.tallyAside(p.path(name), offset)
		}
	}
}

func (p *Partition) tallyAside(path string, offset int64) {
	info, _ := vfs.Stat(path) // a file that cannot be measured still keeps its name
	p.budget.asides = append(p.budget.asides, aside{path: path, offset: offset, size: info.Size})
}

// expireTornTailsLocked removes the torn tails below the start, so that they do
// not outlive the records around them. It needs upkeep.mu.
func (p *Partition) expireTornTailsLocked(start int64) {
	p.forgetAsidesLocked(func(a aside) bool {
		return a.offset < start && strings.HasSuffix(a.path, string(tornKind)) && vfs.Remove(a.path) == nil
	})
}

// remeasureAsides forgets the files that someone has deleted.
func (p *Partition) remeasureAsides() {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	p.forgetAsidesLocked(func(a aside) bool {
		exists, err := vfs.Exists(a.path)
		return err == nil && !exists
	})
}

func (p *Partition) forgetAsidesLocked(gone func(aside) bool) {
	kept := slices.DeleteFunc(slices.Clone(p.budget.asides), gone)
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.budget.asides = kept
}
