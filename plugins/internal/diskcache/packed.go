package diskcache

import (
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// packedSuffix ends the name of a compressed file. The rest of the name is its escaped path.
const packedSuffix = ".zst"

// An Unpacked is a temporary folder with the files that an entry keeps compressed. It is for a
// library that can only use plain files.
type Unpacked struct {
	Dir   string
	entry *Entry
	paths []string // of the files that came from the entry, relative to Dir
}

// HasPacked reports whether the entry has any compressed file.
func (e *Entry) HasPacked() bool { return len(e.packedNames()) > 0 }

func (e *Entry) packedNames() (names []string) {
	files, _ := os.ReadDir(e.Dir) // A folder that cannot be read has nothing to offer.
	for _, file := range files {
		if strings.HasSuffix(file.Name(), packedSuffix) {
			names = append(names, file.Name())
		}
	}
	return names
}

// ErasePacked removes the entry's compressed files.
func (e *Entry) ErasePacked() {
	for _, name := range e.packedNames() {
		_ = os.Remove(filepath.Join(e.Dir, name)) // One that stays is only tried again.
	}
}

// Unpack returns a folder that must be closed. A damaged file is left out of it.
func (e *Entry) Unpack() (*Unpacked, error) {
	dir, err := os.MkdirTemp(e.Dir, "unpacked")
	if err != nil {
		return nil, err
	}
	u := &Unpacked{Dir: dir, entry: e}
	for _, name := range e.packedNames() {
		path, err := url.PathUnescape(strings.TrimSuffix(name, packedSuffix))
		if err != nil || !filepath.IsLocal(path) {
			continue
		}
		if err := decompress(filepath.Join(dir, path), filepath.Join(e.Dir, name)); err != nil {
			_ = os.Remove(filepath.Join(dir, path))
			continue
		}
		u.paths = append(u.paths, path)
	}
	return u, nil
}

// Pack stores the files that have been added to the folder. They replace all that the entry had.
func (u *Unpacked) Pack() error {
	var added []string
	err := fs.WalkDir(os.DirFS(u.Dir), ".", func(path string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() && !slices.Contains(u.paths, path) {
			added = append(added, path)
		}
		return err
	})
	if err != nil || len(added) == 0 {
		return err
	}
	u.entry.ErasePacked()
	for _, path := range added {
		err := u.entry.replace(url.PathEscape(path)+packedSuffix, func(to io.Writer) error {
			return compress(to, filepath.Join(u.Dir, path))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Close removes the folder.
func (u *Unpacked) Close() {
	_ = os.RemoveAll(u.Dir) // What stays counts towards the entry's size, and goes with it.
}

func compress(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	_, err = encoder.ReadFrom(file)
	return errors.Join(err, encoder.Close())
}

func decompress(toPath, fromPath string) error {
	from, err := os.Open(fromPath)
	if err != nil {
		return err
	}
	defer from.Close()
	decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	if err := os.MkdirAll(filepath.Dir(toPath), 0o700); err != nil {
		return err
	}
	to, err := os.Create(toPath)
	if err != nil {
		return err
	}
	_, err = decoder.WriteTo(to)
	return errors.Join(err, to.Close())
}
