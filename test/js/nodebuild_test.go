//go:build outside

package js_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
)

func TestAMissingNodeModuleFailsTheBuildAndNamesItsImporter(t *testing.T) {
	t.Parallel()
	for source, words := range map[string][]string{
		`import "node:child_process";`:                       {"index.js:1:8", `"node:child_process"`, "fs/promises"},
		`import "dependency";`:                               {"node_modules/dependency/index.js:2:", `"net"`},
		`try { require("os") } catch {} require("os");`:      {"index.js:1:40", `"os"`},
		`await import("stream/web");`:                        {"index.js:1:", `"stream/web"`},
		`import { createHash } from "crypto"; createHash();`: {"index.js:1:10", `"createHash" of the Node module "crypto"`},
	} {
		dir := writeFiles(t, map[string]string{"index.js": source, "node_modules/dependency/index.js": "\nrequire('net');"})
		_, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), dir)
		if err == nil {
			t.Fatalf("%s was bundled", source)
		}
		testkit.WantContains(t, err.Error(), words...)
		testkit.WantOmits(t, err.Error(), "install the package")
	}
}

func TestAPackageIsBundledInTheFirstOfItsBuildsThatCanRun(t *testing.T) {
	t.Parallel()
	for want, imports := range map[string][2]string{
		"node":    {"path", "path"},
		"default": {"os", "path"},
		"browser": {"os", "os"},
	} {
		dir := writeFiles(t, map[string]string{
			"index.js": `import "dual"; import "util";`,
			"node_modules/dual/package.json": `{"exports": {"node": "./node.js", "browser": "./browser.js", "default": "./default.js"},
				"browser": {"tty": false}}`,
			"node_modules/dual/node.js":    `import "` + imports[0] + `"; console.log("node");`,
			"node_modules/dual/default.js": `import "` + imports[1] + `"; console.log("default");`,
			"node_modules/dual/browser.js": `require("tty"); console.log("browser");`,
			"node_modules/util/index.js":   `console.log("installed", process.env.NODE_ENV);`,
		})
		output, _ := runProgram(t, plugins.Spec{Path: dir, Config: map[string]string{"NODE_ENV": "set"}}, "")
		testkit.WantContains(t, output, want+"\ninstalled set\n")
	}
}

// The package uuid is like this.
func TestABuildThatImportsAMissingFunctionGivesWayToTheNext(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.js":                       `import "dual";`,
		"node_modules/dual/package.json": `{"exports": {"node": "./node.js", "default": "./default.js"}}`,
		"node_modules/dual/node.js":      `import { createHash } from "node:crypto"; createHash();`,
		"node_modules/dual/default.js":   `console.log("default");`,
	})
	output, ending := runProgram(t, plugins.Spec{Path: dir}, "")
	testkit.WantContains(t, output+ending, "default\n")
}

func TestEachPackageReadsItsOwnManifest(t *testing.T) {
	t.Parallel()
	const printVersion = `import { readFileSync } from "fs";
		console.log(import.meta.url, JSON.parse(readFileSync(import.meta.dirname + "/../package.json", "utf8")).version);`
	dir := writeFiles(t, map[string]string{
		"node_modules/server/package.json":      `{"version": "1.0.0"}`,
		"node_modules/server/dist/package.json": `{"type": "module"}`,
		"node_modules/server/dist/a b.js":       "#!/usr/bin/env node\nimport 'library/lib/index.js';\n" + printVersion,
		"node_modules/library/package.json":     `{"version": "2.0.0"}`,
		"node_modules/library/lib/index.js":     printVersion,
	})
	module, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), filepath.Join(dir, "node_modules", "server", "dist", "a b.js"))
	testkit.Must(t, err)
	if bytes.Contains(module, []byte(dir)) {
		t.Error("the module has a path of the host")
	}
	output, _ := runProgram(t, plugins.Spec{Module: module}, "")
	testkit.WantContains(t, output, "file:///node_modules/library/lib/index.js 2.0.0\nfile:///app/dist/a%20b.js 1.0.0\n")
}

func TestABundleHasOnlyTheModulesThatItUses(t *testing.T) {
	t.Parallel()
	// Each module is known by a word that is nowhere else.
	words := map[string]string{"buffer": "allocUnsafeSlow", "process": "emitWarning", "fs": "mkdtemp", "manifest": "private-note"}
	for source, used := range map[string][]string{
		`function process(Buffer) { return Buffer } console.log(process(1));`: {},
		`console.log(Buffer.alloc(1));`:                                       {"buffer"},
		`console.log(process.pid);`:                                           {"buffer", "process"},
		`import fs from "fs"; console.log(fs);`:                               {"buffer", "fs", "manifest"},
	} {
		dir := writeFiles(t, map[string]string{"index.js": source, "package.json": `{"name": "private-note"}`})
		module, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), dir)
		testkit.Must(t, err)
		for name, word := range words {
			if has := bytes.Contains(module, []byte(word)); has != slices.Contains(used, name) {
				t.Errorf("%s: has %s: %t", source, name, has)
			}
		}
	}
}

// The package object-inspect, which qs needs, is like this.
func TestABuildForBrowsersLeavesOutWhatItsPackageSays(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.js":                          `import "dual";`,
		"node_modules/dual/marked.js":       "\ufeffrequire('os');",
		"node_modules/dual/package.json":    `{"browser": {"./util.inspect.js": false, "./marked.js": false, "native": false}}`,
		"node_modules/dual/index.js":        `console.log(require("./util.inspect"), require("native"), require("./marked"), __dirname);`,
		"node_modules/dual/util.inspect.js": `module.exports = require("util").inspect;`,
		"node_modules/native/index.js":      `require("net").connect(__dirname);`,
	})
	output, ending := runProgram(t, plugins.Spec{Path: dir}, "")
	testkit.WantContains(t, output+ending, "{} {} {} /app/node_modules/dual\n")
}

func TestOldPackagesAreBundledAsNodeWouldLoadThem(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.js": `import "./optional.js"; import "./returns.js"; import "./octal.cjs"; import "./placed.js";
			try { await import("node:net") } catch { console.log("no net") }
			await import("tty").catch(() => console.log("no tty"));`,
		"optional.js": `try { require("os") } catch { console.log("no os") }`,
		"returns.js":  "#!/usr/bin/env node\nconsole.log(__filename);\nreturn;",
		"octal.cjs":   `console.log(__dirname, 0755);`,
		"placed.js":   "if (!__dirname) return;\nconsole.log(new Error(__dirname));",
	})
	output, ending := runProgram(t, plugins.Spec{Path: dir}, "")
	testkit.WantContains(t, output+ending, "no os\n/app/returns.js\n/app 493\nError: /app\n", "placed.js:2:", "no net\nno tty\n")
}

func TestACallKeepsItsPlaceIfItsArgumentSpansLinesOfTheBundle(t *testing.T) {
	t.Parallel()
	const show = "\ntry { fail(%s) } catch (error) { console.log(error) }"
	source := `function fail() { throw new Error() }` + fmt.Sprintf(show, `"`+strings.Repeat("long ", 1000)+`"`) + fmt.Sprintf(show, "`a\nb`")
	output, ending := runProgram(t, plugins.Spec{Path: writeFiles(t, map[string]string{"index.js": source})}, "")
	testkit.WantContains(t, output+ending, "at index.js:2:12", "at index.js:3:12")
}

func TestACommonJSEntryKnowsThatItIsTheProgram(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.js": `console.log(require.main===module, module == require.main, require.main !== module, module!=require.main,
			require.main ===
				module, require("./library.js"));
			throw new Error("placed");`,
		"library.js": `module.exports = require.main===module;`,
	})
	output, ending := runProgram(t, plugins.Spec{Path: dir}, "")
	testkit.WantContains(t, output+ending, "true true false false true false\n", "index.js:4:")
}

// The package cheerio is like "dual".
func TestAMistakeIsNotHiddenByTheBuildsThatCannotRun(t *testing.T) {
	t.Parallel()
	for line, words := range map[string]struct{ wanted, omitted string }{
		`import { tol } from "meshlite"; tol();`: {"index.js:2:10", `"net"`},
		`import "./absent.js";`:                  {"index.js:2:8", `"net"`},
		`import "only-node";`:                    {`"os"`, "install the package"},
	} {
		dir := writeFiles(t, map[string]string{
			"index.js":                            "import 'dual';\n" + line,
			"node_modules/dual/package.json":      `{"exports": {"browser": "./browser.js", "default": "./default.js"}}`,
			"node_modules/dual/default.js":        `import "net";`,
			"node_modules/dual/browser.js":        ``,
			"node_modules/only-node/package.json": `{"exports": {"node": "./node.js"}}`,
			"node_modules/only-node/node.js":      `import "os";`,
		})
		_, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), dir)
		testkit.WantContains(t, fmt.Sprint(err), words.wanted)
		testkit.WantOmits(t, fmt.Sprint(err), words.omitted)
	}
}

func TestClassesAndFunctionsKeepTheirNames(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, map[string]string{
		"index.js": `import * as other from "./other.js";
			class NotFound extends Error { static of() { return new NotFound(); } }
			class HostError extends Error {}
			function find() {}
			console.log(NotFound.of().constructor.name, HostError.name, find.name, other.find.name);`,
		"other.js": `export function find() {}`,
	})
	output, ending := runProgram(t, plugins.Spec{Path: dir}, "")
	testkit.WantContains(t, output+ending, "NotFound HostError find find\n")
}

func TestNodesGlobalsAreMembersOfTheGlobalObject(t *testing.T) {
	t.Parallel()
	for _, value := range []string{`globalThis.process?.env?.WORD`, `global.process.env.WORD`, `globalThis?.Buffer.from("set").toString()`} {
		dir := writeFiles(t, map[string]string{"index.js": `console.log("is", ` + value + `);`})
		output, ending := runProgram(t, plugins.Spec{Path: dir, Config: map[string]string{"WORD": "set"}}, "")
		testkit.WantContains(t, output+ending, "is set\n")
	}
}
