package js

// What packages expect of Node: its modules, its globals, and a place for each file.

import (
	"bytes"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/plugins/internal/jsproject"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

const (
	networkFile = "web/network.ts"
	// guestRoot is where the guest sees the package that it starts in. No path of the host is in a bundle.
	guestRoot    = "/app"
	manifestName = "package.json"

	// generatedPrefix starts the names of the modules that a build makes up, among our own.
	generatedPrefix = "generated/"
	// globalPrefix and the name of a global import it. metaImport is the importer's import.meta, as metaName.
	globalPrefix = "meshlite-global:"
	metaImport   = "meshlite-meta:"
	metaName     = "__meshliteMeta"
)

// nodeModules has our file for each module of Node's that a bundle can import.
var nodeModules = map[string]string{
	"buffer":      "node/buffer.ts",
	"crypto":      "node/crypto.ts",
	"events":      "node/events.ts",
	"fs":          "node/fs.ts",
	"fs/promises": "node/fspromises.ts",
	"module":      "node/module.ts",
	"path":        "node/path.ts",
	"path/posix":  "node/path.ts",
	"process":     "node/process.ts",
	"url":         "node/url.ts",
}

// nodeGlobals has the module that is added to a file that uses each global.
var nodeGlobals = map[string]string{
	"Buffer":  `export { Buffer } from "meshlite:node/buffer.ts";`,
	"process": `export { default as process } from "meshlite:node/process.ts";`,
}

// builtinPattern matches all the names by which Node's modules are imported.
const builtinPattern = `(node:.*|(assert|async_hooks|buffer|child_process|cluster|console|constants|crypto|dgram|` +
	`diagnostics_channel|dns|domain|events|fs|http|http2|https|inspector|module|net|os|path|perf_hooks|process|punycode|` +
	`querystring|readline|repl|stream|string_decoder|sys|timers|tls|trace_events|tty|url|util|v8|vm|wasi|worker_threads|zlib)` +
	`(/(consumers|posix|promises|strict|types|web|win32))?)`

var (
	scriptPattern = regexp.MustCompile(`\.[cm]?[jt]sx?$`)
	metaPattern   = regexp.MustCompile(`import\.meta|__dirname|__filename`)
	isMainPattern = regexp.MustCompile(`\brequire\.main\s*[=!]==?\s*module\b|\bmodule\s*[=!]==?\s*require\.main\b`)

	globalMemberPattern = regexp.MustCompile(`\bglobalThis\s*\??\.\s*(Buffer|process)\b`)

	missingModulePattern = regexp.MustCompile(`^` + unresolvedPrefix + `"` + builtinPattern + `"$`)
	missingExportPattern = regexp.MustCompile(`^No matching export in "meshlite:node/(\w+)\.ts" for import (".*")$`)
)

// A flavour chooses among the builds that packages have for different platforms.
type flavour struct {
	platform   api.Platform
	conditions []string
	mainFields []string
}

// flavours are tried in order, until one needs no module that we lack. A package's build for Node is
// the one that its server was tested with. Its build for browsers comes last, as that may need a page.
var flavours = []flavour{
	{api.PlatformNeutral, []string{"node", "module"}, []string{"module", "main"}},
	{api.PlatformNeutral, []string{"module"}, []string{"module", "main"}},
	{api.PlatformBrowser, []string{"worker", "module"}, []string{"browser", "module", "main"}},
}

// A nodeBuild adds Node to one attempt at the build of a plugin or a server. A script has none.
type nodeBuild struct {
	entry string
	// root is the folder that the guest sees as guestRoot.
	root string
	// lacksModule says that a file has imported a module of Node's that we lack, or such a part of one.
	lacksModule bool
	// unresolved has the quoted names of the other imports that were not found.
	unresolved []string
	// extraGlobals has the files of ours that are loaded before the entry, for the globals that they install.
	extraGlobals []string
	// leftOut has the files that the "browser" fields of their packages leave out.
	leftOut []string
}

func newNodeBuild(entry string) *nodeBuild {
	root, found := packageOf(entry)
	if !found {
		root = filepath.Dir(entry)
	}
	return &nodeBuild{entry: entry, root: root}
}

// packageOf returns the nearest folder above a file that has a package.json with a name or a version.
// One with neither, as in many a dist folder, only says what type the modules are.
func packageOf(file string) (folder string, found bool) {
	for folder = filepath.Dir(file); ; folder = filepath.Dir(folder) {
		text, err := os.ReadFile(filepath.Join(folder, manifestName))
		if err == nil && (strings.Contains(string(text), `"name"`) || strings.Contains(string(text), `"version"`)) {
			return folder, true
		}
		if folder == filepath.Dir(folder) {
			return "", false
		}
	}
}

// guestPath returns where the guest sees a file. One outside the root is placed by its node_modules.
func (n *nodeBuild) guestPath(file string) string {
	relative, _ := filepath.Rel(n.root, file) // On another volume it is empty, which is not local.
	if filepath.IsLocal(relative) {
		return path.Join(guestRoot, filepath.ToSlash(relative))
	}
	if _, installed, found := strings.Cut(filepath.ToSlash(file), "/node_modules/"); found {
		return "/node_modules/" + installed
	}
	return path.Join("/", filepath.ToSlash(relative))
}

// manifestOf returns the guest's path and the text of a file's package.json, as the members of an object.
func (n *nodeBuild) manifestOf(file string) string {
	folder, found := packageOf(file)
	name := filepath.Join(folder, manifestName)
	if !found {
		return "{}"
	}
	text, err := jsproject.ReadText(name)
	if err != nil {
		return "{}"
	}
	return fmt.Sprintf("{%s: %s}", rawjson.Quote(n.guestPath(name)), rawjson.Quote(string(text)))
}

// configure adds to the options of a build.
func (n *nodeBuild) configure(options *api.BuildOptions, chosen flavour) {
	options.Platform = chosen.platform
	options.Conditions = chosen.conditions
	options.MainFields = chosen.mainFields
	// esbuild renames a class that refers to itself or shares its name, and errors are often named after their class.
	options.KeepNames = true
	for _, name := range slices.Sorted(maps.Keys(nodeGlobals)) {
		options.Inject = append(options.Inject, globalPrefix+name)
	}
	options.Define = map[string]string{
		// This tells the global from others of its name, for [quickjs.Bundle.UsesFetch].
		"fetch":              "globalThis.fetch",
		"global":             "globalThis",
		"import.meta":        metaName,
		"__dirname":          metaName + ".dirname",
		"__filename":         metaName + ".filename",
		"MESHLITE_ENTRY":     string(rawjson.Quote(n.guestPath(n.entry))),
		"MESHLITE_MANIFESTS": n.manifestOf(n.entry),
		// For browsers, esbuild would otherwise put a constant in its place.
		"process.env.NODE_ENV": "process.env.NODE_ENV",
	}
	options.Plugins = slices.Insert(options.Plugins, 0, api.Plugin{Name: "node", Setup: n.setup})
}

// adapt returns a source file as esbuild must see it. All that the author wrote keeps its line,
// and its column except on the first line of a file that is valid only as CommonJS.
func (n *nodeBuild) adapt(file, source string) string {
	if !scriptPattern.MatchString(file) {
		return source
	}
	if file == n.entry {
		source = isMainPattern.ReplaceAllStringFunc(source, answerIsMain)
	}
	if !metaPattern.MatchString(source) {
		return source
	}
	asModule := source + fmt.Sprintf("\nimport %s from %q;\n", metaName, metaImport)
	// An import makes a syntax error of what only CommonJS allows, such as a return at the top level.
	if isJavaScript(asModule) || !isJavaScript(source) {
		return asModule
	}
	if rest, isExecutable := strings.CutPrefix(source, "#!"); isExecutable {
		source = "//" + rest
	}
	return fmt.Sprintf("var %s = require(%q).default;", metaName, metaImport) + source
}

func isJavaScript(source string) bool {
	return len(api.Transform(source, api.TransformOptions{LogLevel: api.LogLevelSilent}).Errors) == 0
}

// missingGlobals returns our files for the globals that a bundle uses only as in globalThis.process.
// esbuild adds a global only where it has its bare name.
func missingGlobals(bundle quickjs.Bundle) []string {
	var files []string
	for _, match := range globalMemberPattern.FindAllStringSubmatch(bundle.Code, -1) {
		files = append(files, nodeModules[strings.ToLower(match[1])])
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool {
		return bytes.Contains(bundle.SourceMap, rawjson.Quote(quickjs.OwnSourcePrefix+file))
	})
}

// answerIsMain returns the entry file's answer to a match of isMainPattern, in as many lines and columns.
func answerIsMain(test string) string {
	answer := strconv.FormatBool(!strings.Contains(test, "!"))
	blank := strings.Map(func(c rune) rune {
		if unicode.IsSpace(c) {
			return c
		}
		return ' '
	}, test)
	return answer + blank[len(answer):]
}

func (n *nodeBuild) setup(hooks api.PluginBuild) {
	hooks.OnResolve(api.OnResolveOptions{Filter: "^" + builtinPattern + "$"}, resolveBuiltin)
	hooks.OnResolve(api.OnResolveOptions{Filter: "^" + globalPrefix}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		name := strings.TrimPrefix(args.Path, globalPrefix)
		return generated("global/"+name, nodeGlobals[name]), nil
	})
	hooks.OnResolve(api.OnResolveOptions{Filter: "^" + metaImport + "$"}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		return generated("meta"+n.guestPath(args.Importer), n.metaModule(args.Importer)), nil
	})
	hooks.OnLoad(api.OnLoadOptions{Filter: "^" + generatedPrefix, Namespace: ownNamespace}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
		source, _ := args.PluginData.(string)
		return api.OnLoadResult{Contents: &source, Loader: api.LoaderJS}, nil
	})
}

// generated returns a module that is left out, with all that it imports, unless a file uses it.
func generated(name, source string) api.OnResolveResult {
	result := ownSource(generatedPrefix + name)
	result.PluginData = source
	result.SideEffects = api.SideEffectsFalse
	return result
}

// resolveBuiltin leaves a module that we lack to esbuild. An installed package may have its name, a
// build for browsers may do without it, or the importer may catch the failure.
func resolveBuiltin(args api.OnResolveArgs) (api.OnResolveResult, error) {
	name := strings.TrimPrefix(args.Path, "node:")
	file, found := nodeModules[name]
	switch {
	case !found:
		return api.OnResolveResult{}, nil
	case args.Kind == api.ResolveJSRequireCall:
		// `require` gives the module's object, which for `events` is a function.
		return generated("require/"+name, fmt.Sprintf("module.exports = require(%q).default;", quickjs.OwnSourcePrefix+file)), nil
	default:
		return ownSource(file), nil
	}
}

// explainMissing rewords, in place, the errors for the modules of Node's that we lack, and for what ours lack.
func (n *nodeBuild) explainMissing(messages []api.Message) {
	for index, message := range messages {
		if match := missingModulePattern.FindStringSubmatch(message.Text); match != nil {
			messages[index].Text = fmt.Sprintf("the Node module %q is not available to a plugin, which can import only %s",
				match[1], strings.Join(slices.Sorted(maps.Keys(nodeModules)), ", "))
			n.lacksModule = true
		}
		if match := missingExportPattern.FindStringSubmatch(message.Text); match != nil {
			module := strings.Replace(match[1], "fspromises", "fs/promises", 1)
			messages[index].Text = fmt.Sprintf("%s of the Node module %q is not available to a plugin", match[2], module)
			n.lacksModule = true
		}
	}
}

func (n *nodeBuild) noteUnresolved(messages []api.Message) {
	for _, message := range messages {
		if name, found := strings.CutPrefix(message.Text, unresolvedPrefix); found {
			n.unresolved = append(n.unresolved, name)
		}
	}
}

// metaModule returns the module that is a file's import.meta. It brings along the package.json of a
// dependency that seems to read it.
func (n *nodeBuild) metaModule(file string) string {
	name := n.guestPath(file)
	meta := fmt.Sprintf("export default { url: %s, filename: %s, dirname: %s, main: %t };\n",
		rawjson.Quote(fileURL(name)), rawjson.Quote(name), rawjson.Quote(path.Dir(name)), file == n.entry)
	source, _ := os.ReadFile(file) // esbuild reports a file that cannot be read.
	if folder, _ := packageOf(file); folder == n.root || !strings.Contains(string(source), manifestName) {
		return meta
	}
	return meta + fmt.Sprintf("import { addManifests } from %q;\naddManifests(%s);\n", quickjs.OwnSourcePrefix+"node/manifests.ts", n.manifestOf(file))
}

func fileURL(guestPath string) string {
	return (&url.URL{Scheme: "file", Path: guestPath}).String()
}
