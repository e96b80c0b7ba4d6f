package js

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/internal/jsproject"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// A bundler is the [scripting.Toolchain] within a [plugins.Bundler].
type bundler struct {
	enginePath  string
	engineLock  chan struct{} // a lock whose wait can be cancelled, for the next three fields
	foundEngine []byte
	fetchErr    error // is the answer in place of npm's, until nextFetch
	nextFetch   time.Time
	// scriptModule is kept once it is made, since each tenant asks for it.
	scriptModule atomic.Pointer[[]byte]
}

// NewBundler returns a bundler whose engine is at a path. Empty means that it finds the engine
// itself, when it first needs it.
func NewBundler(engine string) *plugins.Bundler {
	return (*plugins.Bundler)(scripting.NewHandle(newBundler(engine)))
}

func newBundler(engine string) *bundler {
	return &bundler{enginePath: engine, engineLock: make(chan struct{}, 1)}
}

// IsSource reports whether path is what a bundler takes: a JavaScript or TypeScript file, or the
// folder of a project.
func IsSource(path string) bool { return jsproject.Is(path) }

func (b *bundler) Bundle(ctx context.Context, path string) ([]byte, error) {
	job, err := newBuild(path)
	if err != nil {
		return nil, err
	}
	return b.module(ctx, job)
}

// module runs a build, and joins its bundle to the engine.
func (b *bundler) module(ctx context.Context, job *build) ([]byte, error) {
	bundle, err := job.run(ctx)
	if err != nil {
		return nil, err
	}
	engine, err := b.engine(ctx)
	if err != nil {
		return nil, err
	}
	return quickjs.Pack(engine, bundle)
}

// Sources leaves out the files of installed packages, which are many. npm's lock files change with them.
func (*bundler) Sources(ctx context.Context, path string) []string {
	job, err := newBuild(path)
	if err != nil {
		return []string{path, filepath.Join(path, "package.json"), filepath.Join(path, "src")}
	}
	_, err = job.run(ctx)
	sources := []string{job.entry}
	// A path such as src/index.ts has its packages and its settings in a folder above.
	roots := slices.Compact([]string{job.root, newNodeBuild(job.entry).root})
	for _, root := range roots {
		for _, name := range []string{"package.json", "package-lock.json", "tsconfig.json", "node_modules/.package-lock.json"} {
			sources = append(sources, filepath.Join(root, name))
		}
		if err != nil {
			// The cure may be a file or a package that is not there yet.
			sources = append(sources, filepath.Join(root, "node_modules"))
			sources = append(sources, foldersWithin(root)...)
		}
	}
	for _, file := range job.files {
		if strings.Contains(strings.TrimPrefix(file, job.root), "node_modules") {
			continue
		}
		sources = append(sources, file)
		if err != nil {
			sources = append(sources, filepath.Dir(file))
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// foldersWithin returns a folder and the nearest of those below it, except for packages and hidden ones.
func foldersWithin(root string) []string {
	// A lone file may be in a home folder, and each of these is polled.
	const maxFolders = 256
	folders := []string{root}
	for next := 0; next < len(folders) && len(folders) < maxFolders; next++ {
		entries, _ := os.ReadDir(folders[next]) // The build cannot use a folder that cannot be read.
		for _, entry := range entries {
			if entry.IsDir() && entry.Name() != "node_modules" && !strings.HasPrefix(entry.Name(), ".") {
				folders = append(folders, filepath.Join(folders[next], entry.Name()))
			}
		}
	}
	return folders[:min(len(folders), maxFolders)]
}

// newBuild returns the build of a source file or a project.
func newBuild(path string) (*build, error) {
	// esbuild resolves links, and names files relative to the root.
	root, err := filepath.EvalSymlinks(path)
	if err == nil {
		root, err = filepath.Abs(root)
	}
	if err != nil {
		return nil, fmt.Errorf("read the sources: %w", err)
	}
	entry, err := jsproject.Entry(root)
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		root = filepath.Dir(root)
	}
	return &build{root: root, entry: entry}, nil
}
