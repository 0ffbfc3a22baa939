package topic

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// removeExcess removes the directories from Partitions up to Extent, and then a .topic file that
// has no partitions. md must be durable. It returns the purge files that it made, also with an error.
func (c catalog) removeExcess(name string, md *metadata) (purgeFiles []string, err error) {
	for n := md.Partitions; n < md.Extent; n++ {
		file, err := c.removePartition(name, n)
		if file != "" {
			purgeFiles = append(purgeFiles, file)
		}
		if err != nil {
			return purgeFiles, err
		}
	}
	if err := c.sync(); err != nil {
		return purgeFiles, err
	}
	if md.Partitions > 0 {
		_, err := c.edit(name, func(md *metadata) error { md.Extent = md.Partitions; return nil })
		return purgeFiles, err
	}
	err = c.withEditLock(func() error { return c.removeMetadata(name) })
	if err == nil {
		c.index.remove(name)
	}
	return purgeFiles, err
}

// removePartition removes a partition's directory, and keeps its manifest, if any, as a
// purge file. That is a rename, so it needs no free space.
func (c catalog) removePartition(topic string, n int) (purgeFile string, err error) {
	dir := c.partitionDir(topic, n)
	target, _ := os.Readlink(dir.String()) // only for the warning
	err = dir.Remove()
	if err == nil && target != "" {
		c.logger.Warn("a deleted partition was a symbolic link, so its data stays, in any store and where the link pointed",
			"link", dir.String(), "path", target)
	}
	if !isOccupied(err) {
		return "", err
	}
	// Without this mark, a reader would take the missing files for damage. It is no reason to keep them.
	_ = dir.Join(sidefile.CheckpointName).Rename(dir.Join(sidefile.DeletedName))

	manifest := dir.Join(cold.ManifestName)
	switch m, err := cold.OpenManifest(manifest); {
	case errors.Is(err, partition.ErrCorrupt): // as a missing manifest is
	case err != nil:
		return "", err
	default:
		purgeFile = purgeName(m.Prefix.ID, purgeSuffix)
		if err := manifest.Rename(c.join(purgeFile)); err != nil {
			return "", err
		}
		if err := c.sync(); err != nil {
			return purgeFile, err
		}
	}
	return purgeFile, removeDir(dir)
}

// isOccupied reports whether Remove failed because it was given a directory that has files or is
// a mount point. A symbolic link is neither, so no removal follows one.
func isOccupied(err error) bool { return errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EBUSY) }

// removeDir removes a directory and its contents, the mark of a deleted partition last.
func removeDir(dir vfs.Path) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if name == sidefile.DeletedName {
			continue
		}
		err := dir.Join(name).Remove()
		if isOccupied(err) {
			err = removeDir(dir.Join(name))
		}
		if err != nil {
			return err
		}
	}
	if err := dir.Join(sidefile.DeletedName).Remove(); err != nil {
		return err
	}
	return dir.Remove()
}
