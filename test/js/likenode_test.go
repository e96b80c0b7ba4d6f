//go:build outside

package js_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/tool"
)

// A programRun takes the place of an MCP client. It gives a server its input, and keeps all that it prints.
type programRun struct {
	tool.Source
	start  func(context.Context) (plugins.Pipes, error)
	input  string
	output []byte
}

func (r *programRun) Run(ctx context.Context, _ func(*tool.Catalogue)) error {
	pipes, err := r.start(ctx)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.WriteString(pipes.In, r.input) // The program need not read it.
		pipes.In.Close()
	}()
	r.output, _ = io.ReadAll(pipes.Out)
	return pipes.Stop()
}

// runProgram runs sources as a server until they end, and returns their output and why they ended.
func runProgram(t *testing.T, spec plugins.Spec, input string) (output, ending string) {
	t.Helper()
	host := bareHost(t, plugins.Options{Bundler: js.NewBundler(enginePath(t))})
	run := &programRun{input: input}
	spec.Connect = func(start func(context.Context) (plugins.Pipes, error)) tool.Source {
		run.start = start
		return run
	}
	plugin, err := host.NewPlugin("program", spec)
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	err = plugin.Run(ctx, func(*tool.Catalogue) {})
	return string(run.output), fmt.Sprint(err)
}

// wantLikeNode runs a program of testdata/likenode in the sandbox and under Node, and compares what
// they print. Node gets nodeEnv after the spec's config.
func wantLikeNode(t *testing.T, name string, spec plugins.Spec, input string, nodeEnv ...string) {
	t.Helper()
	spec.Path = filepath.Join("testdata", "likenode", name)
	node := exec.CommandContext(t.Context(), "node", append([]string{spec.Path}, spec.Args...)...)
	for name, value := range spec.Config {
		node.Env = append(node.Env, name+"="+value)
	}
	node.Env = append(node.Env, nodeEnv...)
	node.Stdin = strings.NewReader(input)
	node.Stderr = t.Output()
	want, err := node.Output()
	testkit.Must(t, err)

	got, ending := runProgram(t, spec, input)
	testkit.WantContains(t, ending, "exited with status 0")
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(string(want), "\n")
	for index := range min(len(gotLines), len(wantLines)) {
		if gotLines[index] != wantLines[index] {
			t.Errorf("line %d:\n here: %s\n Node: %s", index+1, gotLines[index], wantLines[index])
		}
	}
	if len(gotLines) != len(wantLines) {
		t.Errorf("got %d lines, and Node %d", len(gotLines), len(wantLines))
	}
}

// newEchoServer describes each request in its reply.
func newEchoServer(t *testing.T) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["X-Twice"] = []string{"1", "2"}
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/new", http.StatusFound)
			return
		case "/missing":
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Header.Get("Content-Type"), r.Header.Get("X-Sent"), string(body))
	}))
	t.Cleanup(server.Close)
	return server
}

func TestWebGlobalsAnswerAsNodesDo(t *testing.T) {
	t.Parallel()
	mock := newEchoServer(t)
	wantLikeNode(t, "web.js", plugins.Spec{
		Config: map[string]string{"MOCK": mock.URL},
		Allow:  plugins.Allow{Hosts: []string{mock.URL}},
	}, "")
}

func TestNodeModulesAnswerAsNodesDo(t *testing.T) {
	t.Parallel()
	spec := plugins.Spec{Args: []string{"--flag", "two words"}, Config: map[string]string{"GREETING": "héllo"}}
	// The input takes several reads, which end within its characters.
	wantLikeNode(t, "modules.js", spec, strings.Repeat("€", 50_000))
}

func TestFilesAnswerAsNodesDo(t *testing.T) {
	t.Parallel()
	newFolder := func() string {
		dir := writeFiles(t, map[string]string{"real/file": "text"})
		testkit.Must(t, os.Symlink("real", filepath.Join(dir, "link")))
		return dir
	}
	wantLikeNode(t, "files.js", plugins.Spec{
		Config: map[string]string{"FOLDER": "/data/inner"},
		Allow:  plugins.Allow{Paths: map[string]string{"/data": t.TempDir(), "/data/inner/": "rw:" + newFolder()}},
	}, "", "FOLDER="+newFolder())
}
