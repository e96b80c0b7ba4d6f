//go:build outside

package e2e_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	s := monitoredSite(t, "")
	node := s.serve()
	s.run("call", "child/request")
	s.try("call", "child/die")
	_, metrics := fetchPage(t, strings.TrimSuffix(node.url, "mcp")+"metrics")
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	if out, err := check.CombinedOutput(); err != nil || !strings.Contains(metrics, "meshlite_call_errors_total") {
		t.Errorf("promtool: %v\n%s\n%s", err, out, metrics)
	}
}

const markupTools = `[{"name":"request","description":"Repeat <img src=x onerror=alert(1)> <b>markup</b>","inputSchema":{"type":"object","required":["count"],
	"properties":{"count":{"type":"integer","description":"<i>how many</i>"},"text":{"type":"string"},"loud":{"type":"boolean"},"tags":{"type":"array"}}}},
	{"name":"die","description":"Exit with a complaint","inputSchema":{"type":"object"}}]`

func TestDashboardInABrowser(t *testing.T) {
	t.Parallel()
	s := newSite(t, fmt.Sprintf(`{"mcpServers": {"child": {"command": %s, "args": ["-tools", %s]}}}`,
		quote(testkit.Program(t, "test/testdata/mcpserver")), quote(markupTools)))
	s.serve()
	s.awaitTool("child/request")
	tab := s.openDashboard()
	tab.check("dashboard.js#signIn", tab.link)
	tab.check("dashboard.js#callByKeyboard")
	tab.check("dashboard.js#darkAndNarrow")
}
