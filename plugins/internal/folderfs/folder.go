// Package folderfs gives a guest one folder of the host, with no way out of it.
//
// wazero's own directory mounts follow symbolic links anywhere. Here every path goes
// through an [os.Root].
package folderfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"
)

const (
	// maxOpenFiles bounds the host's file descriptors that one instance holds in one folder.
	maxOpenFiles = 128
	// maxPath bounds a path, which an [os.Root] takes many times its size to split.
	maxPath = 4096
)

// A Folder is one instance's view of a granted folder. It is not safe for concurrent use.
type Folder struct {
	wasi.UnimplementedFS
	root     *os.Root
	writable bool
	// checkpoint is called before each read and write, of which one WASI call can make millions.
	checkpoint func()
	openFiles  int
}

// Open opens a folder. The checkpoint function may panic to stop the guest.
func Open(path string, writable bool, checkpoint func()) (*Folder, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Folder{root: root, writable: writable, checkpoint: checkpoint}, nil
}

// Close releases the folder. The instance closes the files that it opened.
func (f *Folder) Close() error { return f.root.Close() }

// Writable reports whether the guest may change the folder.
func (f *Folder) Writable() bool { return f.writable }

// OpenFile opens regular files and folders only: a device or a pipe could block for ever.
func (f *Folder) OpenFile(path string, flag wasi.Oflag, _ fs.FileMode) (wasi.File, wasi.Errno) {
	osFlag := osFlags(flag)
	switch {
	case !f.writable && osFlag != os.O_RDONLY:
		return nil, wasi.EROFS
	case f.openFiles == maxOpenFiles:
		return nil, wasi.EIO // wazero has no EMFILE.
	}
	stat := f.root.Stat
	if flag&wasi.O_NOFOLLOW != 0 {
		stat = f.root.Lstat
	}
	if info, err := stat(rootPath(path)); err == nil {
		if errno := checkType(info.Mode(), flag); errno != 0 {
			return nil, errno
		}
	}
	// Without O_NONBLOCK, a pipe put there since the check would block the open.
	opened, err := f.root.OpenFile(rootPath(path), osFlag|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, errnoOf(err)
	}
	return f.wrap(opened, path, flag)
}

// wrap makes a guest's file of one that was opened, after checking its type again.
func (f *Folder) wrap(opened *os.File, path string, flag wasi.Oflag) (wasi.File, wasi.Errno) {
	info, err := opened.Stat()
	errno := errnoOf(err)
	if err == nil {
		errno = checkType(info.Mode(), flag)
	}
	if errno != 0 {
		opened.Close()
		return nil, errno
	}
	f.openFiles++
	return &file{
		folder:  f,
		os:      opened,
		path:    path,
		stat:    sys.NewStat_t(info),
		appends: flag&wasi.O_APPEND != 0,
	}, 0
}

func checkType(mode fs.FileMode, flag wasi.Oflag) wasi.Errno {
	switch {
	case mode.IsDir():
		return 0
	case mode&fs.ModeSymlink != 0:
		return wasi.ELOOP
	case flag&wasi.O_DIRECTORY != 0:
		return wasi.ENOTDIR
	case !mode.IsRegular():
		return wasi.EPERM
	default:
		return 0
	}
}

func osFlags(flag wasi.Oflag) int {
	osFlag := os.O_RDONLY
	for from, to := range map[wasi.Oflag]int{
		wasi.O_RDWR: os.O_RDWR, wasi.O_WRONLY: os.O_WRONLY, wasi.O_APPEND: os.O_APPEND,
		wasi.O_CREAT: os.O_CREATE, wasi.O_EXCL: os.O_EXCL, wasi.O_TRUNC: os.O_TRUNC,
		wasi.O_SYNC | wasi.O_DSYNC: os.O_SYNC,
	} {
		if flag&from != 0 {
			osFlag |= to
		}
	}
	return osFlag
}

// Stat implements [wasi.FS].
func (f *Folder) Stat(path string) (sys.Stat_t, wasi.Errno) {
	return statOf(f.root.Stat(rootPath(path)))
}

// Lstat implements [wasi.FS].
func (f *Folder) Lstat(path string) (sys.Stat_t, wasi.Errno) {
	return statOf(f.root.Lstat(rootPath(path)))
}

// Readlink implements [wasi.FS].
func (f *Folder) Readlink(path string) (string, wasi.Errno) {
	target, err := f.root.Readlink(rootPath(path))
	return target, errnoOf(err)
}

// Mkdir implements [wasi.FS].
func (f *Folder) Mkdir(path string, _ fs.FileMode) wasi.Errno {
	return f.modify(func() error { return f.root.Mkdir(rootPath(path), 0o755) })
}

// Rename implements [wasi.FS].
func (f *Folder) Rename(from, to string) wasi.Errno {
	return f.modify(func() error { return f.root.Rename(rootPath(from), rootPath(to)) })
}

// Link implements [wasi.FS].
func (f *Folder) Link(from, to string) wasi.Errno {
	return f.modify(func() error { return f.root.Link(rootPath(from), rootPath(to)) })
}

// Symlink refuses. A link could not lead the guest out, but it could mislead the host's other programs.
func (f *Folder) Symlink(_, _ string) wasi.Errno { return wasi.EPERM }

// Rmdir implements [wasi.FS].
func (f *Folder) Rmdir(path string) wasi.Errno {
	return f.modify(func() error {
		if info, err := f.root.Lstat(rootPath(path)); err == nil && !info.IsDir() {
			return wasi.ENOTDIR
		}
		return f.root.Remove(rootPath(path))
	})
}

// Unlink implements [wasi.FS].
func (f *Folder) Unlink(path string) wasi.Errno {
	return f.modify(func() error {
		if info, err := f.root.Lstat(rootPath(path)); err == nil && info.IsDir() {
			return wasi.EISDIR
		}
		return f.root.Remove(rootPath(path))
	})
}

// Utimens implements [wasi.FS].
func (f *Folder) Utimens(path string, accessed, modified int64) wasi.Errno {
	timeOf := func(nanoseconds int64) time.Time {
		if nanoseconds == wasi.UTIME_OMIT {
			return time.Time{}
		}
		return time.Unix(0, nanoseconds)
	}
	return f.modify(func() error { return f.root.Chtimes(rootPath(path), timeOf(accessed), timeOf(modified)) })
}

// modify runs an operation that changes the folder, unless the folder is read-only.
func (f *Folder) modify(do func() error) wasi.Errno {
	if !f.writable {
		return wasi.EROFS
	}
	return errnoOf(do())
}

// rootPath returns a guest's path as an [os.Root] takes it.
// It drops the slash that wazero puts before a path that is relative to an opened ".".
// A path over maxPath becomes one name that the system refuses as too long.
func rootPath(path string) string {
	if len(path) > maxPath {
		return strings.Repeat("_", maxPath)
	}
	return strings.TrimPrefix(path, "/")
}

func statOf(info fs.FileInfo, err error) (sys.Stat_t, wasi.Errno) {
	if err != nil {
		return sys.Stat_t{}, errnoOf(err)
	}
	return sys.NewStat_t(info), 0
}

func errnoOf(err error) wasi.Errno {
	// Package os does not export this error.
	if cause := errors.Unwrap(err); cause != nil && strings.Contains(cause.Error(), "path escapes") {
		return wasi.EPERM
	}
	return wasi.UnwrapOSError(err)
}
