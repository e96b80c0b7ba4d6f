//go:build outside && unix

package e2e_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
)

// exportingSite is a node that joins the mesh with an invite, and offers it the fixture's tools.
func exportingSite(t *testing.T, name, invite string) *site {
	return fixtureSite(t, fmt.Sprintf(`"name": %q, "mesh": {"export": ["**"], "join": [%s]}`, name, quote(invite)))
}

func TestDashboardFollowsPeersThatGoAndComeBack(t *testing.T) {
	t.Parallel()
	address, err := testkit.FreeAddress()
	testkit.Must(t, err)
	hub := fixtureSite(t, `"name": "hub", "mesh": {"listen": `+quote(address)+`, "relay": true, "export": ["**"]}`)
	hubNode := hub.serve()
	invite := hub.run("invite", "--uses", "3")
	laptop := exportingSite(t, "laptop-ip-10-0-12-34-eu-west-1", invite)
	office := exportingSite(t, "office", invite)
	laptop.serve()
	office.serve()
	labNode := exportingSite(t, "lab", invite).serve()
	for _, node := range []string{"", "hub/", "lab/", "office/"} {
		laptop.awaitTool(node + "fx/echo")
	}
	toolsEach := laptop.peer("lab").Tools
	laptop.run("join", office.run("invite", "--via", "hub"))

	tab := laptop.openDashboard()
	tab.check("overview.js#privateLink")
	labNode.stop()
	tab.check("overview.js#gonePeer", 3*toolsEach)
	if peers := laptop.run("peers"); !regexp.MustCompile(`lab .* down +last via hub .*\[[-0-9]+ [:0-9]+\] lab is down`).MatchString(peers) {
		t.Errorf("the peers are:\n%s", peers)
	}
	hubNode.stop()
	tab.check("overview.js#downPeer", toolsEach)
	hub.serve()
	tab.check("overview.js#recovered", "#peers", "hub", "linked")
}

func TestDashboardPutsABrokenSourceFirstAndSaysWhenItIsStale(t *testing.T) {
	t.Parallel()
	program := quote(testkit.Program(t, "test/testdata/mcpserver"))
	var servers strings.Builder
	for i := range 39 {
		fmt.Fprintf(&servers, `"s%02d": {"command": %s},`, i, program)
	}
	const gated = `test -e gate || { echo "error: the database is locked" >&2; exit 1; }; exec "$0"`
	s := newSite(t, fmt.Sprintf(`{"mcpServers": {%s "zebra": {"command": "sh", "args": ["-c", %s, %s]}}}`, &servers, quote(gated), program))
	s.write("gate", "")
	node := s.serve()
	s.awaitTool("zebra/die")
	tab := s.openDashboard()

	writeStderr := func(text string) {
		s.run("call", "s00/raw", "stderr="+text, `text={"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}`)
	}
	writeStderr("first line\n")
	tab.check("overview.js#openStderr", "first line")
	writeStderr("second line\n")
	testkit.Eventually(t, "the second line", func() bool { return strings.Contains(s.run("status", "s00"), "second line") })
	tab.check("overview.js#stderrIsOpen", "second line")

	testkit.Must(t, os.Remove(filepath.Join(s.dir, "gate")))
	s.try("call", "zebra/die")
	tab.check("overview.js#brokenSource")
	s.write("gate", "")
	s.run("restart", "zebra")
	tab.check("overview.js#recovered", "#sources", "zebra", "ready")

	testkit.Must(t, node.cmd.Process.Signal(syscall.SIGSTOP))
	defer node.cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it is for a check that fails
	tab.check("overview.js#stale")
	testkit.Must(t, node.cmd.Process.Signal(syscall.SIGCONT))
	tab.check("overview.js#live")
}

// TestDashboardPortrait takes the picture for docs/dashboard.png. It needs a minute to fill the plots.
func TestDashboardPortrait(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it runs only with -screenshots")
	}
	t.Parallel()
	hub := newSite(t, `{"name": "hub", "mesh": {"listen": "127.0.0.1:0", "relay": true}}`)
	hub.serve()
	joining := `"mesh": {"export": ["**"], "join": [` + quote(hub.run("invite", "--uses", "4")) + `]}`
	files := `"mcpServers": {"files": {"command": ` + quote(testkit.Program(t, "cmd/meshlite/testdata/fixture")) + `}}`
	laptop := newMeshSite(t, "laptop", files+","+joining)
	node := laptop.serve()
	for _, name := range []string{"build", "lab", "office"} {
		s := newMeshSite(t, name, joining)
		s.serve()
		laptop.awaitTool(name + "/notes/list")
		if name == "office" {
			laptop.run("join", s.run("invite", "--via", "hub"))
		}
	}

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		tools := []string{"notes__list", "lab__notes__list"}
		for i := 0; ctx.Err() == nil; i++ {
			node.request("tools/call", tools[i%2], map[string]any{"name": tools[i%2]}, "")
			time.Sleep(time.Duration(22+10*math.Sin(float64(i)/150)) * time.Millisecond)
		}
	})
	laptop.openDashboard().check("overview.js#portrait")
}
