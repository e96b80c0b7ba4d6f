package js

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/plugins/internal/jsproject"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// ownSources has the TypeScript that meshlite adds to a bundle.
//
//go:embed */*.ts
var ownSources embed.FS

const (
	// ownNamespace is esbuild's name for ownSources, with which it starts their names in a source map.
	ownNamespace = "meshlite"
	kitImport    = "meshlite"
	preludeFile  = "core/prelude.ts"

	// unresolvedPrefix starts esbuild's message for an import that it cannot find.
	unresolvedPrefix = "Could not resolve "
	// maxBuildErrors are shown of a build that fails.
	maxBuildErrors = 10
	// lineLimit keeps lines short enough for [quickjs.Columns] to convert. It is no lower, because a
	// place at the start of a line can be taken for one at its end.
	lineLimit = 4096
)

// kitFiles has the file of ours that each of the kit's names stands for.
var kitFiles = map[string]string{kitImport: "kit/index.ts", kitImport + "/testing": "testing/index.ts"}

// Kit returns the TypeScript that meshlite adds to a bundle, for editors and type checkers. The
// import "meshlite" is kit/index.ts, and "meshlite/testing" is testing/index.ts.
func Kit() fs.FS { return ownSources }

// A build is one run of esbuild.
type build struct {
	// root is the folder to which the names of files are relative.
	root string
	// entry is the absolute path of the first file, or [quickjs.OwnSourcePrefix] and the name of one of ours.
	entry string

	// node is that of the attempt that is under way. It is nil for a script.
	node *nodeBuild

	mu      sync.Mutex // esbuild calls back from several goroutines
	files   []string   // those that it has read
	usesKit bool
}

// run returns the bundle. A fault in the sources is a [tool.Invalid] error.
func (b *build) run(ctx context.Context) (quickjs.Bundle, error) {
	if strings.HasPrefix(b.entry, quickjs.OwnSourcePrefix) {
		return b.attempt(ctx, b.options())
	}
	b.files = append(b.files, filepath.Join(newNodeBuild(b.entry).root, manifestName))
	var lack, fault error
	var unresolved []string // the imports that the first flavour cannot find either
	for index, flavour := range flavours {
		bundle, err := b.attemptFlavour(ctx, flavour)
		if index == 0 {
			unresolved = b.node.unresolved
		}
		isNew := func(name string) bool { return !slices.Contains(unresolved, name) }
		switch {
		case err == nil:
			return bundle, nil
		case slices.ContainsFunc(b.node.unresolved, isNew):
			// A package has no build of this flavour, which is not for the author to mend.
		case b.node.lacksModule:
			lack = err // The last names the fewest modules.
		case index == 0:
			return bundle, err // No other flavour would cure it.
		default:
			fault = err // The packages would run in this flavour, so what others lack is beside the point.
		}
	}
	return quickjs.Bundle{}, cmp.Or(fault, lack)
}

// attemptFlavour builds a second time if the first bundle turns out to need more globals.
func (b *build) attemptFlavour(ctx context.Context, chosen flavour) (quickjs.Bundle, error) {
	b.node = newNodeBuild(b.entry)
	if chosen.platform == api.PlatformBrowser {
		b.node.leftOut = b.findLeftOut(chosen)
	}
	attempt := func() (quickjs.Bundle, error) {
		options := b.options()
		b.node.configure(&options, chosen)
		return b.attempt(ctx, options)
	}
	bundle, err := attempt()
	b.node.extraGlobals = missingGlobals(bundle)
	if len(b.node.extraGlobals) == 0 {
		return bundle, err
	}
	return attempt()
}

// findLeftOut builds the files as they are on disk, to learn which of them the "browser" fields leave
// out. esbuild does not tell [build.readSources], and would bundle any text that it gave for one.
func (b *build) findLeftOut(chosen flavour) []string {
	options := b.options()
	options.Plugins = []api.Plugin{{Name: "meshlite", Setup: b.serveOwnSources}}
	options.Metafile = true
	b.node.configure(&options, chosen)
	var metafile struct{ Inputs map[string]struct{} }
	_ = json.Unmarshal([]byte(api.Build(options).Metafile), &metafile) // The true build reports any fault.
	var files []string
	for input := range metafile.Inputs {
		name, isLeftOut := strings.CutPrefix(input, "(disabled):")
		// One package may leave out what another imports.
		if _, isImported := metafile.Inputs[name]; isLeftOut && !isImported {
			files = append(files, filepath.Join(b.root, name))
		}
	}
	return files
}

func (b *build) attempt(ctx context.Context, options api.BuildOptions) (quickjs.Bundle, error) {
	builder, optionsErr := api.Context(options)
	if optionsErr != nil {
		return quickjs.Bundle{}, buildError(optionsErr.Errors)
	}
	defer builder.Dispose()
	defer context.AfterFunc(ctx, builder.Cancel)()
	result := builder.Rebuild()
	if ctx.Err() != nil {
		return quickjs.Bundle{}, tool.Interrupted(ctx, tool.NotRun)
	}
	if len(result.Errors) > 0 {
		b.node.explainMissing(result.Errors)
		b.node.noteUnresolved(result.Errors)
		return quickjs.Bundle{}, buildError(result.Errors)
	}

	bundle := quickjs.Bundle{Server: !b.usesKit && !strings.HasPrefix(b.entry, quickjs.OwnSourcePrefix)}
	for _, file := range result.OutputFiles {
		switch filepath.Base(file.Path) {
		case quickjs.BundleName:
			bundle.Code = string(file.Contents)
		case quickjs.BundleName + ".map":
			bundle.SourceMap = file.Contents
		}
	}
	return bundle, nil
}

func (b *build) options() api.BuildOptions {
	imports := fmt.Sprintf("import %q;\n", quickjs.OwnSourcePrefix+preludeFile)
	if b.node != nil {
		for _, file := range append([]string{networkFile}, b.node.extraGlobals...) {
			imports += fmt.Sprintf("import %q;\n", quickjs.OwnSourcePrefix+file)
		}
	}
	imports += fmt.Sprintf("import %s;\n", rawjson.Quote(b.entry))
	return api.BuildOptions{
		Stdin:         &api.StdinOptions{Contents: imports, ResolveDir: b.root},
		AbsWorkingDir: b.root,
		Outfile:       quickjs.BundleName,
		Bundle:        true,
		Format:        api.FormatESModule,
		Target:        api.ES2024,
		Platform:      api.PlatformNeutral,
		MainFields:    []string{"module", "main"},
		// The engine keeps the text of every function, so indentation would take memory in each instance.
		MinifyWhitespace: true,
		LineLimit:        lineLimit,
		Sourcemap:        api.SourceMapExternal,
		SourcesContent:   api.SourcesContentExclude,
		Loader:           map[string]api.Loader{".md": api.LoaderText, ".html": api.LoaderText},
		LogLevel:         api.LogLevelSilent,
		Plugins: []api.Plugin{
			{Name: "meshlite", Setup: b.serveOwnSources},
			{Name: "sources", Setup: b.readSources},
		},
	}
}

// serveOwnSources resolves the kit's name, and the imports among our own files.
func (b *build) serveOwnSources(hooks api.PluginBuild) {
	hooks.OnResolve(api.OnResolveOptions{Filter: "^" + kitImport + "(/testing)?$"}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.usesKit = true
		return ownSource(kitFiles[args.Path]), nil
	})
	hooks.OnResolve(api.OnResolveOptions{Filter: "^" + quickjs.OwnSourcePrefix}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		return ownSource(strings.TrimPrefix(args.Path, quickjs.OwnSourcePrefix)), nil
	})
	hooks.OnResolve(api.OnResolveOptions{Filter: `^\.`, Namespace: ownNamespace}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		return ownSource(path.Join(path.Dir(args.Importer), args.Path)), nil
	})
	hooks.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: ownNamespace}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
		source, err := ownSources.ReadFile(args.Path)
		return api.OnLoadResult{Contents: new(string(source)), Loader: api.LoaderTS}, err
	})
}

func ownSource(name string) api.OnResolveResult {
	return api.OnResolveResult{Path: name, Namespace: ownNamespace}
}

// readSources notes each of the author's files. It gives esbuild, which takes only UTF-8, the text of those that must change.
func (b *build) readSources(hooks api.PluginBuild) {
	hooks.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: "file"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
		b.mu.Lock()
		b.files = append(b.files, args.Path)
		b.mu.Unlock()
		if slices.Contains(b.node.leftOut, args.Path) {
			return api.OnLoadResult{}, nil
		}
		source, err := jsproject.ReadText(args.Path)
		if err != nil {
			return api.OnLoadResult{}, nil // esbuild reports it, unless the file is one that is left out.
		}
		result := api.OnLoadResult{
			Contents:   new(b.node.adapt(args.Path, string(source))),
			Loader:     loaderOf(args.Path),
			ResolveDir: filepath.Dir(args.Path),
			Errors:     b.checkEncoding(args.Path, source),
		}
		if result.Loader == api.LoaderDefault && hasText(args.Path, *result.Contents) {
			// Only esbuild knows whether a package's "browser" field leaves the file out.
			result.Contents = nil
		}
		return result, nil
	})
}

func hasText(file, text string) bool {
	data, err := os.ReadFile(file)
	return err == nil && string(data) == text
}

// loaderOf knows the extensions of sources in any letter case, as esbuild does not.
func loaderOf(file string) api.Loader {
	extension := filepath.Ext(file)
	lower := strings.ToLower(extension)
	switch {
	case extension == lower || !jsproject.Is(file):
		return api.LoaderDefault
	case strings.HasSuffix(lower, "ts"):
		return api.LoaderTS
	default:
		return api.LoaderJS
	}
}

// checkEncoding refuses a file of the author's in a legacy encoding, whose letters would be lost in
// silence. A package's files are read as Node reads them.
func (b *build) checkEncoding(file string, source []byte) []api.Message {
	name, _ := filepath.Rel(b.root, file) // Both are absolute.
	if utf8.Valid(source) || strings.Contains(name, "node_modules") {
		return nil
	}
	line := 1 + slices.IndexFunc(bytes.Split(source, []byte("\n")), func(text []byte) bool { return !utf8.Valid(text) })
	place := &api.Location{File: filepath.ToSlash(name), Line: line}
	return []api.Message{{Text: "this line is not in UTF-8: save the file in that encoding", Location: place}}
}

// buildError words esbuild's messages as a compiler does, each with its file, line and column.
func buildError(messages []api.Message) error {
	var lines []string
	for _, message := range messages[:min(len(messages), maxBuildErrors)] {
		text := message.Text
		if name, missing := strings.CutPrefix(text, unresolvedPrefix); missing && !strings.HasPrefix(name, `".`) {
			text += ": install the package with npm"
		}
		if at := message.Location; at != nil {
			text = fmt.Sprintf("%s:%d:%d: %s", at.File, at.Line, at.Column+1, text)
		}
		lines = append(lines, fmt.Sprintf("%.500s", text))
	}
	if more := len(messages) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return tool.Errorf(tool.Invalid, tool.NotRun, "%s", strings.Join(lines, "\n"))
}
