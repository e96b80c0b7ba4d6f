package e2e_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// agentTest uses the parts of a project's kit that the template does not.
const agentTest = `package main

import (
	"testing"

	"github.com/meshlite/meshlite/plugins/sdk"
	"github.com/meshlite/meshlite/plugins/sdk/sdkhttp"
)

func TestAgent(t *testing.T) {
	sdk.Tool("agent", "", func(c *sdk.Call, _ struct{}) (string, error) {
		response, err := sdkhttp.Client(c).Get("https://example.com")
		if err != nil {
			return "", err
		}
		return sdk.Loop{}.Ask(c, response.Status)
	}, sdk.Durable)
	node := sdk.Fake{
		HTTP:  func(sdk.Request) (sdk.Response, error) { return sdk.Response{}, nil },
		Model: func(prompt, _ string) string { return prompt },
	}
	if reply, err := node.Run(t, "agent", nil); reply.Text != "200 OK" {
		t.Error(reply.Text, err)
	}
}
`

// test/plugins does the same for Rust and C.
func TestNewGoPluginBuildsWithNoNetwork(t *testing.T) {
	if testing.Short() {
		t.Skip("runs the Go compiler several times")
	}
	t.Parallel()
	const dir = "My 1st plugin"
	s := newSite(t, "{}")
	s.env = append(s.env, "GOPROXY=off", "GOFLAGS=", "GOMODCACHE="+t.TempDir())
	s.run("plugin", "new", dir)
	module := s.run("plugin", "build", dir)
	if got := s.run("call", "--plugin", module, "hello", `{"name":"Ada"}`); got != "Hello, Ada!" {
		t.Errorf("the tool said %q", got)
	}
	inspected := s.run("plugin", "inspect", module)
	for _, want := range []string{"native", "hello", "Greet someone", "It asks for no grants."} {
		if !strings.Contains(inspected, want) {
			t.Errorf("inspect does not say %q:\n%s", want, inspected)
		}
	}
	s.write(filepath.Join(dir, "agent_test.go"), agentTest)
	for _, args := range [][]string{{"test", "."}, {"mod", "tidy", "-diff"}} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = filepath.Join(s.dir, dir)
		cmd.Env = append(os.Environ(), s.env...)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("go %s: %v\n%s", args, err, out)
		}
	}

	before, _ := os.ReadFile(filepath.Join(s.dir, module))
	s.write(filepath.Join(dir, "broken.go"), "package main\nvar _ = misspelt")
	broken := s.try("plugin", "build", dir)
	after, _ := os.ReadFile(filepath.Join(s.dir, module))
	if broken.code != 1 || !strings.Contains(broken.stderr, "undefined: misspelt") || !bytes.Equal(before, after) {
		t.Errorf("a broken build gave %+v, and left %d of %d bytes", broken, len(after), len(before))
	}
}

func TestNewPluginOverwritesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, "{}")
	s.write("README.md", "mine")
	s.write("main.go", "mine")
	if got := s.try("plugin", "new", "."); got.code != 1 || !strings.Contains(got.stderr, "main.go exists already") {
		t.Errorf("got %+v", got)
	}
	if _, err := os.Stat(filepath.Join(s.dir, "kit")); err == nil {
		t.Error("the refused command wrote a kit")
	}
	s.run("plugin", "new", ".", "--lang", "c")
	if readme, _ := os.ReadFile(filepath.Join(s.dir, "README.md")); string(readme) != "mine" {
		t.Errorf("the README is now %q", readme)
	}
}

func TestPluginCommandsNameTheCause(t *testing.T) {
	t.Parallel()
	s := newSite(t, "{}")
	for _, c := range []struct {
		args, want string
		code       int
	}{
		{"new x --lang zig", "the languages are go, ts, rust and c", 2},
		{"build", "has no .go file, Cargo.toml or .c file", 1},
		{"build absent", "absent", 1},
		{"inspect meshlite.json", "not WebAssembly", 1},
		{"push meshlite.json oci://127.0.0.1:1/x", "not a WebAssembly module", 1},
		{"push meshlite.json oci://x", "the form is oci://HOST/REPOSITORY:TAG", 1},
	} {
		if got := s.try(append([]string{"plugin"}, strings.Fields(c.args)...)...); got.code != c.code || !strings.Contains(got.stderr, c.want) {
			t.Errorf("plugin %s gave %+v, want status %d and %q", c.args, got, c.code, c.want)
		}
	}
}
