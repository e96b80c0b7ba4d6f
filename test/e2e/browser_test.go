//go:build outside

package e2e_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

var screenshots = flag.String("screenshots", "", "a folder in which the dashboard's tests leave pictures of the page")

// runnerInput is held open for as long as the tests run. The runner closes Chromium when it ends.
var runnerInput io.WriteCloser

// runnerURL starts testdata/browser/runner.js, which has the one Chromium that all tests share.
var runnerURL = sync.OnceValues(func() (string, error) {
	runner := exec.Command("node", "testdata/browser/runner.js", *screenshots)
	runner.Stderr = os.Stderr
	var err error
	runnerInput, err = runner.StdinPipe()
	if err != nil {
		return "", err
	}
	stdout, err := runner.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := runner.Start(); err != nil {
		return "", err
	}
	url, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("the browser did not start: %w", err)
	}
	return strings.TrimSpace(url), nil
})

// A tab shows the dashboard of one node. A test sets the scene in Go, and has the tab run checks,
// which are functions in testdata/browser. The page stays as it is between two checks.
type tab struct {
	t    *testing.T
	link string // signed the tab in, and names it to the runner
}

// openDashboard signs a new tab in to the site's running node. Call it after starting the node, so
// that the tab is closed first. An uncaught error, a breach of the page's content security
// policy, a dialog or a request to another origin fails the test.
func (s *site) openDashboard() *tab {
	s.t.Helper()
	return s.openTab("open")
}

// openTab is openDashboard with the runner's action, "open" or "open with touch".
func (s *site) openTab(action string) *tab {
	s.t.Helper()
	b := &tab{t: s.t, link: s.run("ui")}
	b.send(action, nil)
	s.t.Cleanup(func() { b.send("close", nil) })
	return b
}

// check calls a function that a file exports, as in "tasks.js#cancel", with the page and args.
func (b *tab) check(function string, args ...any) {
	b.t.Helper()
	b.send(function, args)
}

func (b *tab) send(action string, args []any) {
	b.t.Helper()
	url, err := runnerURL()
	testkit.Must(b.t, err)
	request, err := json.Marshal(map[string]any{"link": b.link, "action": action, "args": args})
	testkit.Must(b.t, err)
	response, err := http.Post(url, "application/json", bytes.NewReader(request))
	testkit.Must(b.t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		failure, _ := io.ReadAll(response.Body)
		b.t.Fatalf("%s: %s", action, failure)
	}
}
