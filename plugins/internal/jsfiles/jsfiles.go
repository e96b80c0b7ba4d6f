// Package jsfiles serves a JavaScript guest's operations on files. The engine has no WASI for them,
// so this takes the place of wazero's table of descriptors, above the same folders.
package jsfiles

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"time"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/sys"

	"github.com/meshlite/meshlite/plugins/internal/folderfs"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

const (
	// maxRead and maxEntries bound what the host holds for one operation.
	maxRead    = 1 << 20
	maxEntries = 256
	// maxPath is that of folderfs. It is checked first here, since a path is copied to be cleaned.
	maxPath = 4096
)

var openFlags = map[string]wasi.Oflag{
	"r":   wasi.O_RDONLY,
	"r+":  wasi.O_RDWR,
	"w":   wasi.O_WRONLY | wasi.O_CREAT | wasi.O_TRUNC,
	"w+":  wasi.O_RDWR | wasi.O_CREAT | wasi.O_TRUNC,
	"wx":  wasi.O_WRONLY | wasi.O_CREAT | wasi.O_EXCL,
	"wx+": wasi.O_RDWR | wasi.O_CREAT | wasi.O_EXCL,
	"a":   wasi.O_WRONLY | wasi.O_CREAT | wasi.O_APPEND,
	"a+":  wasi.O_RDWR | wasi.O_CREAT | wasi.O_APPEND,
	"ax":  wasi.O_WRONLY | wasi.O_CREAT | wasi.O_APPEND | wasi.O_EXCL,
	"ax+": wasi.O_RDWR | wasi.O_CREAT | wasi.O_APPEND | wasi.O_EXCL,
	"d":   wasi.O_RDONLY | wasi.O_DIRECTORY,
}

var errnoNames = map[wasi.Errno]string{
	wasi.EACCES: "EACCES", wasi.EBADF: "EBADF", wasi.EEXIST: "EEXIST", wasi.EINVAL: "EINVAL",
	wasi.EISDIR: "EISDIR", wasi.ELOOP: "ELOOP", wasi.ENAMETOOLONG: "ENAMETOOLONG", wasi.ENOENT: "ENOENT",
	wasi.ENOTDIR: "ENOTDIR", wasi.ENOTEMPTY: "ENOTEMPTY", wasi.ENOTSUP: "ENOTSUP", wasi.EPERM: "EPERM",
	wasi.EROFS: "EROFS",
}

// A Table has one instance's folders and open files. The zero value has none.
// It is not safe for concurrent use.
type Table struct {
	// Folders are by their paths in the guest.
	Folders map[string]*folderfs.Folder
	// NoFolder is the text of the error for a path that is in none of them.
	NoFolder string

	files map[float64]openFile
}

type openFile struct {
	wasi.File
	folder *folderfs.Folder
}

// Serve takes the name of an operation and its arguments, which docs/plugin-abi.md specifies.
func (t *Table) Serve(arguments quickjs.Value) (quickjs.Value, error) {
	operation, subject := arguments.At(0).String(), arguments.At(1)
	if subject.Kind == quickjs.KindNumber {
		return t.onFile(operation, subject.Number, arguments.At(2), arguments.At(3))
	}
	return t.onPath(operation, subject.String(), arguments.At(2), arguments.At(3))
}

// Close closes the files that the guest has left open.
func (t *Table) Close() {
	for _, file := range t.files {
		_ = file.Close() // Nobody is left to tell.
	}
}

// locate returns the innermost folder that has a path, and the path within it.
func (t *Table) locate(guestPath string) (found *folderfs.Folder, within string, err error) {
	if len(guestPath) > maxPath {
		return nil, "", errorOf(wasi.ENAMETOOLONG)
	}
	guestPath = path.Clean("/"+guestPath) + "/"
	for mount, folder := range t.Folders {
		rest, inside := strings.CutPrefix(guestPath, strings.TrimSuffix(path.Clean(mount), "/")+"/")
		if inside && (found == nil || len(rest) < len(within)) {
			found = folder
			within = rest
		}
	}
	if found == nil {
		return nil, "", &quickjs.Error{Code: "EACCES", Message: t.NoFolder}
	}
	return found, path.Clean(within), nil
}

func (t *Table) onPath(operation, guestPath string, first, second quickjs.Value) (quickjs.Value, error) {
	folder, name, err := t.locate(guestPath)
	if err != nil {
		return quickjs.Value{}, err
	}
	switch operation {
	case "open":
		return t.open(folder, name, first.String())
	case "stat":
		status, errno := folder.Stat(name)
		return statusOf(status, folder), errorOf(errno)
	case "lstat":
		status, errno := folder.Lstat(name)
		return statusOf(status, folder), errorOf(errno)
	case "readlink":
		target, errno := folder.Readlink(name)
		return quickjs.String(target), errorOf(errno)
	case "mkdir":
		err = errorOf(folder.Mkdir(name, 0))
	case "rmdir":
		err = errorOf(folder.Rmdir(name))
	case "unlink":
		err = errorOf(folder.Unlink(name))
	case "utimes":
		err = errorOf(folder.Utimens(name, nanosecondsOf(first), nanosecondsOf(second)))
	case "rename":
		err = t.withinFolder(folder, name, first.String(), folder.Rename)
	case "link":
		err = t.withinFolder(folder, name, first.String(), folder.Link)
	default:
		err = fmt.Errorf("the host has no operation %.40q on a path", operation)
	}
	return quickjs.Value{}, err
}

// withinFolder runs an operation on two paths, of which the second is still the guest's.
func (t *Table) withinFolder(folder *folderfs.Folder, from, guestPath string, do func(from, to string) wasi.Errno) error {
	other, to, err := t.locate(guestPath)
	switch {
	case err != nil:
		return err
	case other != folder:
		return &quickjs.Error{Code: "EXDEV", Message: "the paths are in different granted folders"}
	default:
		return errorOf(do(from, to))
	}
}

func (t *Table) open(folder *folderfs.Folder, name, flags string) (quickjs.Value, error) {
	flag, found := openFlags[flags]
	if !found {
		return quickjs.Value{}, &quickjs.Error{Code: "EINVAL", Message: `the flags must be text such as "r", "w" or "a"`}
	}
	file, errno := folder.OpenFile(name, flag, 0)
	if errno != 0 {
		return quickjs.Value{}, errorOf(errno)
	}
	if t.files == nil {
		t.files = map[float64]openFile{}
	}
	// A number that a snapshot has kept must not name another file in a later instance.
	number := float64(rand.Int64N(1 << 53))
	t.files[number] = openFile{File: file, folder: folder}
	return quickjs.Number(number), nil
}

func (t *Table) onFile(operation string, number float64, first, second quickjs.Value) (quickjs.Value, error) {
	file, found := t.files[number]
	if !found {
		return quickjs.Value{}, errorOf(wasi.EBADF)
	}
	switch operation {
	case "read":
		buffer := make([]byte, min(max(int(first.Number), 0), maxRead))
		size, err := transfer(buffer, second.Number, file.Read, file.Pread)
		return quickjs.Bytes(buffer[:size]), err
	case "write":
		size, err := transfer(first.Bytes, second.Number, file.Write, file.Pwrite)
		return quickjs.Number(float64(size)), err
	case "readdir":
		entries, errno := file.Readdir(maxEntries)
		list := quickjs.List()
		for _, entry := range entries {
			list.List = append(list.List, quickjs.List(quickjs.String(entry.Name), kindOf(entry.Type)))
		}
		return list, errorOf(errno)
	case "fstat":
		status, errno := file.Stat()
		return statusOf(status, file.folder), errorOf(errno)
	case "ftruncate":
		return quickjs.Value{}, errorOf(file.Truncate(int64(first.Number)))
	case "fsync":
		return quickjs.Value{}, errorOf(file.Sync())
	case "close":
		delete(t.files, number)
		return quickjs.Value{}, errorOf(file.Close())
	default:
		return quickjs.Value{}, fmt.Errorf("the host has no operation %.40q on a file", operation)
	}
}

// transfer reads or writes at a position, or at the file's own if that is negative.
func transfer(data []byte, position float64, next func([]byte) (int, wasi.Errno), at func([]byte, int64) (int, wasi.Errno)) (int, error) {
	if position < 0 {
		size, errno := next(data)
		return size, errorOf(errno)
	}
	size, errno := at(data, int64(position))
	return size, errorOf(errno)
}

func statusOf(status sys.Stat_t, folder *folderfs.Folder) quickjs.Value {
	permissions := status.Mode.Perm()
	if !folder.Writable() {
		permissions &^= 0o222
	}
	return quickjs.List(kindOf(status.Mode), quickjs.Number(float64(permissions)), quickjs.Number(float64(status.Size)),
		millisecondsOf(status.Atim), millisecondsOf(status.Mtim), millisecondsOf(status.Ctim))
}

func kindOf(mode fs.FileMode) quickjs.Value {
	switch mode.Type() {
	case 0:
		return quickjs.String("file")
	case fs.ModeDir:
		return quickjs.String("directory")
	case fs.ModeSymlink:
		return quickjs.String("symlink")
	default:
		return quickjs.String("other")
	}
}

func millisecondsOf(nanoseconds int64) quickjs.Value {
	return quickjs.Number(float64(nanoseconds/int64(time.Microsecond)) / 1000)
}

func nanosecondsOf(milliseconds quickjs.Value) int64 {
	return int64(milliseconds.Number*1000) * int64(time.Microsecond)
}

// errorOf returns the error that is thrown in the guest, with the code that Node would give it.
func errorOf(errno wasi.Errno) error {
	if errno == 0 {
		return nil
	}
	return &quickjs.Error{Code: cmp.Or(errnoNames[errno], "EIO"), Message: errno.Error()}
}
