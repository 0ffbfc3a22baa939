package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// disk is the operating system's file system. If dir is not nil, the paths below dir.Name()
// are looked up in that open directory. Only the NT system calls can do that; os.Root uses
// them too, but does not follow a link to another disk.
type disk struct{ dir *os.File }

var system = OverWindows(disk{})

// request is what to ask of NtCreateFile.
type request struct {
	access, disposition, options uint32
	deny                         uint32 // the kinds of sharing that other handles may not have
}

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

var (
	toStat = request{disposition: windows.FILE_OPEN}
	toList = request{access: windows.FILE_GENERIC_READ, disposition: windows.FILE_OPEN, options: windows.FILE_DIRECTORY_FILE}
	// These act on a symbolic link itself.
	toUnlink = request{access: windows.DELETE, disposition: windows.FILE_OPEN, options: windows.FILE_OPEN_REPARSE_POINT}
	toLink   = request{access: windows.FILE_WRITE_ATTRIBUTES, disposition: windows.FILE_OPEN, options: windows.FILE_OPEN_REPARSE_POINT}
)

// open returns a handle on path. A virus scanner or a search indexer may hold a new file for
// a moment without sharing it, so a sharing violation is tried again for half a second.
func (d disk) open(op, path string, r request) (*os.File, error) {
	const longestPause = 256 // milliseconds
	handle, err := d.openOnce(path, r)
	for pause := uint32(1); errors.Is(err, windows.ERROR_SHARING_VIOLATION) && pause <= longestPause; pause *= 2 {
		windows.SleepEx(pause, false)
		handle, err = d.openOnce(path, r)
	}
	if err != nil {
		return nil, &fs.PathError{Op: op, Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

func (d disk) openOnce(path string, r request) (handle windows.Handle, err error) {
	if d.dir == nil {
		if path, err = filepath.Abs(path); err != nil {
			return 0, err
		}
		return r.send(0, ntPath(path))
	}
	name := strings.TrimPrefix(strings.TrimPrefix(path, d.dir.Name()), `\`)
	conn, _ := d.dir.SyscallConn() // fails only for a nil file
	// Control keeps the directory's handle from being closed, and reused, during the call.
	if conn.Control(func(dir uintptr) { handle, err = r.send(windows.Handle(dir), name) }) != nil {
		err = fs.ErrClosed
	}
	return handle, err
}

// ntPath returns an absolute path as the NT system calls spell it.
func ntPath(path string) string {
	switch {
	case strings.HasPrefix(path, `\\?\`), strings.HasPrefix(path, `\\.\`), strings.HasPrefix(path, `\??\`):
		return `\??\` + path[len(`\\?\`):]
	case strings.HasPrefix(path, `\\`):
		return `\??\UNC\` + path[len(`\\`):]
	}
	return `\??\` + path
}

func (r request) send(dir windows.Handle, name string) (handle windows.Handle, err error) {
	object := windows.OBJECT_ATTRIBUTES{RootDirectory: dir, Attributes: windows.OBJ_CASE_INSENSITIVE}
	object.Length = uint32(unsafe.Sizeof(object))
	if object.ObjectName, err = windows.NewNTUnicodeString(name); err != nil {
		return 0, err
	}
	access := r.access | windows.SYNCHRONIZE | windows.FILE_READ_ATTRIBUTES
	options := r.options | windows.FILE_SYNCHRONOUS_IO_NONALERT | windows.FILE_OPEN_FOR_BACKUP_INTENT
	err = windows.NtCreateFile(&handle, access, &object, &windows.IO_STATUS_BLOCK{}, nil, windows.FILE_ATTRIBUTE_NORMAL, shareAll&^r.deny, r.disposition, options, 0, 0)
	switch {
	case errors.Is(err, windows.STATUS_DELETE_PENDING) && r.disposition == windows.FILE_OPEN:
		return 0, windows.ERROR_FILE_NOT_FOUND
	case errors.Is(err, windows.STATUS_SHARING_VIOLATION) && r.deny == shareAll:
		return 0, windows.ERROR_ACCESS_DENIED // any reader causes this, so it is not worth waiting for
	}
	return handle, errnoOf(err)
}

// errnoOf turns the status of an NT system call into an error that package fs knows.
func errnoOf(err error) error {
	status, isStatus := errors.AsType[windows.NTStatus](err)
	switch {
	case !isStatus:
		return err
	case status == windows.STATUS_FILE_IS_A_DIRECTORY:
		return syscall.EISDIR // the usual translation is "access is denied"
	}
	return status.Errno()
}

// with opens path for the length of one call.
func (d disk) with(op, path string, r request, call func(windows.Handle) error) error {
	f, err := d.open(op, path, r)
	if err != nil {
		return err
	}
	defer f.Close()
	return pathError(op, f, errnoOf(call(windows.Handle(f.Fd()))))
}

func (d disk) openFile(path string, flag int) (*os.File, error) {
	r := request{access: windows.FILE_GENERIC_READ, disposition: windows.FILE_OPEN, options: windows.FILE_NON_DIRECTORY_FILE}
	if flag&(os.O_WRONLY|os.O_RDWR) != 0 {
		r.access |= windows.FILE_GENERIC_WRITE
	}
	switch {
	case flag&os.O_EXCL != 0:
		r.disposition = windows.FILE_CREATE
	case flag&os.O_CREATE != 0:
		r.disposition = windows.FILE_OPEN_IF
	}
	return d.open("open", path, r)
}

func (d disk) openDir(path string) (*os.File, error) { return d.open("open", path, toList) }

func (d disk) Mkdir(path string) error {
	r := toList
	r.disposition = windows.FILE_CREATE
	return d.with("mkdir", path, r, func(windows.Handle) error { return nil })
}

// Remove frees the name at once, or fails. Only some file systems, such as NTFS, can do that
// for a file that is open.
func (d disk) Remove(path string) error {
	supported := true
	err := d.with("remove", path, toUnlink, func(handle windows.Handle) error {
		flags := uint32(windows.FILE_DISPOSITION_DELETE | windows.FILE_DISPOSITION_POSIX_SEMANTICS | windows.FILE_DISPOSITION_IGNORE_READONLY_ATTRIBUTE)
		err := setInformation(handle, windows.FileDispositionInformationEx, &flags)
		supported = !isUnsupported(err)
		return err
	})
	if supported {
		return err
	}
	return d.removeIfClosed(path)
}

func (d disk) removeIfClosed(path string) error {
	alone := toUnlink
	alone.deny = shareAll
	return d.with("remove", path, alone, removeOnClose)
}

func (d disk) RemoveOnClose(path string) error {
	return d.with("remove", path, toUnlink, removeOnClose)
}

func removeOnClose(handle windows.Handle) error {
	return setInformation(handle, windows.FileDispositionInformation, new(true))
}

func setInformation[T nameInformation | uint32 | bool](handle windows.Handle, class uint32, information *T) error {
	return windows.NtSetInformationFile(handle, &windows.IO_STATUS_BLOCK{}, (*byte)(unsafe.Pointer(information)), uint32(unsafe.Sizeof(*information)), class)
}

func isUnsupported(err error) bool {
	return errors.Is(err, windows.STATUS_INVALID_INFO_CLASS) || errors.Is(err, windows.STATUS_INVALID_PARAMETER) ||
		errors.Is(err, windows.STATUS_NOT_SUPPORTED) || errors.Is(err, windows.STATUS_NOT_IMPLEMENTED)
}

// nameInformation is FILE_RENAME_INFORMATION, and FILE_LINK_INFORMATION.
type nameInformation struct {
	flags  uint32
	dir    windows.Handle
	length uint32 // of name, in bytes
	name   [windows.MAX_PATH]uint16
}

// The classes of information that package windows lacks.
const fileLinkInformation, fileRenameInformationEx = 11, 65

// between is with for a call that gives a file a new name.
func (d disk) between(op, from string, r request, target FS, to string, call func(windows.Handle, *nameInformation) error) error {
	var other disk
	switch target := target.(type) {
	case disk:
		other = target
	case *openDir:
		other = target.disk
	default:
		return &fs.PathError{Op: op, Path: to, Err: windows.ERROR_NOT_SAME_DEVICE}
	}
	var information nameInformation
	name, err := windows.UTF16FromString(filepath.Base(to))
	if err != nil || len(name) > len(information.name) {
		return &fs.PathError{Op: op, Path: to, Err: windows.ERROR_INVALID_NAME}
	}
	parent, err := other.open(op+" into", filepath.Dir(to), toList)
	if err != nil {
		return err
	}
	defer parent.Close()
	information.dir = windows.Handle(parent.Fd())
	information.length = 2 * uint32(copy(information.name[:], name[:len(name)-1])) // without the final zero
	return d.with(op, from, r, func(handle windows.Handle) error { return call(handle, &information) })
}

// Rename replaces a file that is open if the file system can, as NTFS does.
func (d disk) Rename(from string, target FS, to string) error {
	return d.between("rename", from, toUnlink, target, to, func(handle windows.Handle, name *nameInformation) error {
		name.flags = windows.FILE_RENAME_REPLACE_IF_EXISTS | windows.FILE_RENAME_POSIX_SEMANTICS
		if setInformation(handle, fileRenameInformationEx, name) == nil {
			return nil
		}
		name.flags = windows.FILE_RENAME_REPLACE_IF_EXISTS
		return setInformation(handle, windows.FileRenameInformation, name)
	})
}

func (d disk) Link(from string, target FS, to string) error {
	return d.between("link", from, toLink, target, to, func(handle windows.Handle, name *nameInformation) error {
		return setInformation(handle, fileLinkInformation, name)
	})
}

func (d disk) SetModTime(path string, t time.Time) error {
	r := request{access: windows.FILE_WRITE_ATTRIBUTES, disposition: windows.FILE_OPEN}
	return d.with("chtimes", path, r, func(handle windows.Handle) error {
		return windows.SetFileTime(handle, nil, nil, new(windows.NsecToFiletime(t.UnixNano())))
	})
}

func (d disk) Stat(path string) (info Info, err error) {
	err = d.with("stat", path, toStat, func(handle windows.Handle) (err error) {
		info, err = infoOf(handle)
		return err
	})
	return info, err
}

func infoOf(handle windows.Handle) (Info, error) {
	var stat windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &stat); err != nil {
		return Info{}, err
	}
	return Info{
		Size:    int64(stat.FileSizeHigh)<<32 | int64(stat.FileSizeLow),
		ModTime: time.Unix(0, stat.LastWriteTime.Nanoseconds()),
		IsDir:   stat.FileAttributes&windows.FILE_ATTRIBUTE_DIRECTORY != 0,
		ID:      FileID{Device: uint64(stat.VolumeSerialNumber), Inode: uint64(stat.FileIndexHigh)<<32 | uint64(stat.FileIndexLow)},
	}, nil
}

// isAt reports whether path still names the open file f.
func (d disk) isAt(f *os.File, path string) bool {
	opened, err1 := infoOf(windows.Handle(f.Fd()))
	named, err2 := d.Stat(path)
	return err1 == nil && err2 == nil && opened.ID == named.ID
}
