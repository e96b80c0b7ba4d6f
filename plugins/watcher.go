package plugins

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/plugins/internal/jsproject"
)

// A fileWatcher notices changes to a module's file, or to its sources. It polls,
// which works on every file system and for every way that editors and compilers save.
type fileWatcher struct {
	paths []string
	// foldersAsFiles says that a folder stands for its list of names, and not for its Go files.
	foldersAsFiles bool

	loaded   string // the fingerprint of the files that were loaded
	lastSeen string // the fingerprint at the last poll
}

// newFileWatcher takes the files as they are now as loaded, so call it before reading them.
func (h *Host) newFileWatcher(ctx context.Context, path string) *fileWatcher {
	w := &fileWatcher{}
	if path == "" || strings.HasPrefix(path, ociScheme) {
		return w
	}
	w.paths = []string{path}
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case jsproject.Is(path) && h.options.Bundler.tools() != nil:
		w.paths = h.options.Bundler.tools().Sources(ctx, path)
		w.foldersAsFiles = true
	case info.IsDir():
		sources, _ := goSources(ctx, path) // The build will report what is wrong.
		w.paths = append(w.paths, sources...)
		slices.Sort(w.paths)
		w.paths = slices.Compact(w.paths)
	}
	w.loaded = w.fingerprint()
	w.lastSeen = w.loaded
	return w
}

// changed reports a change once it has held for two polls, and so is not half written.
func (w *fileWatcher) changed() bool {
	previous := w.lastSeen
	w.lastSeen = w.fingerprint()
	return w.lastSeen == previous && w.lastSeen != w.loaded
}

// fingerprint lists the size and time of each watched file, and of the Go files in each watched folder.
func (w *fileWatcher) fingerprint() string {
	var out strings.Builder
	add := func(path string, info fs.FileInfo) {
		fmt.Fprintln(&out, path, info.Size(), info.ModTime().UnixNano())
	}
	for _, path := range w.paths {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if !info.IsDir() || w.foldersAsFiles {
			add(path, info)
			continue
		}
		for _, name := range goFilesIn(path) {
			source := filepath.Join(path, name)
			if info, err := os.Stat(source); err == nil && !info.IsDir() {
				add(source, info)
			}
		}
	}
	return out.String()
}
