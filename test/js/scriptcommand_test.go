//go:build outside

package js_test

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/meshlite/meshlite/internal/testkit"
)

func TestRunRunsAFileWithOrWithoutANode(t *testing.T) {
	t.Parallel()
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(
		"const name: string = 'Zoë'\r\nconsole.log('aside')\r\nreturn tools.greet__hello({ name })\r\n")
	testkit.Must(t, err)
	a := author{t: t, home: t.TempDir(), dir: writeFiles(t, map[string]string{
		"saved.ts":  saved,
		"throws.js": "await tools.greet__hello({ name: 'a' })\nnothing()",
		"floods.js": "console.log('before'); return 'x'.repeat(2 << 20)",
		"binary":    "\x7fELF\x00\x00\x01",
		"greet.ts": `import { tool } from "meshlite";
			tool("hello", { input: { type: "object" } }, ({ name }: any) => "Hello, " + name);`,
	})}
	config, err := json.Marshal(map[string]any{
		"dataDir": warmDataDir(t),
		"js":      map[string]string{"engine": enginePath(t)},
		"plugins": map[string]any{"greet": map[string]string{"path": "greet.ts"}},
		"access":  []map[string][]string{{"who": {"token:banned"}, "deny": {"@node/run_code"}}},
	})
	testkit.Must(t, err)
	a.write("meshlite.json", string(config))

	runSaved := func() {
		var stderr strings.Builder
		cmd := a.command("run", "-")
		cmd.Stdin = strings.NewReader(saved)
		cmd.Stderr = &stderr
		stdout, err := cmd.Output()
		if err != nil || string(stdout) != "Hello, Zoë\n" || !strings.Contains(stderr.String(), "aside\n") {
			t.Fatalf("run gave %v, with %q on stdout and %q on stderr", err, stdout, &stderr)
		}
	}
	runSaved()
	a.want(1, "run binary", "is binary")

	address, err := testkit.FreeAddress()
	testkit.Must(t, err)
	serve := a.command("serve", "--listen", address)
	testkit.Must(t, serve.Start())
	t.Cleanup(func() { _ = serve.Wait() }) // The end of the test's context has killed it.
	testkit.AwaitListener(t, "tcp", address)
	runSaved()
	a.want(0, "run saved.ts --json", `"text": "Hello, Zoë"`, `"text": "aside"`)
	a.want(1, "run throws.js", "ReferenceError", "at line 2: nothing()", `1. greet__hello {"name":"a"} (line 1): ok`)
	a.want(1, "run saved.ts --as token:stranger", "not_found")
	a.want(1, "run saved.ts --as token:banned --json", `"code": "denied"`)
	a.want(1, "call greet/hello name=a --as token:stranger", "not_found")
	a.want(0, "call greet/hello name=a --as local", "Hello, a")
	a.want(1, "run floods.js", "limits.scriptOutput", "It had printed:\nbefore")
	a.want(0, "connect cursor --expose code", `"--expose"`, `"code"`)
	a.want(0, "connect cursor --http --expose code", address+"/mcp?expose=code")
}
