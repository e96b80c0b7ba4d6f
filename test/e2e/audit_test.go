package e2e_test

import (
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func TestADailyRateAndTheAuditTrailSurviveAKill(t *testing.T) {
	t.Parallel()
	s := newSite(t, `{"mcpServers": {"fx": {"command": `+quote(testkit.Program(t, "cmd/meshlite/testdata/fixture"))+`}},
		"access": [{"who": ["group:eng"], "allow": ["fx/*"], "rate": "3/d"}]}`)
	node := s.serve()
	token := strings.TrimSpace(s.run("token", "create", "ci", "--group", "eng"))
	// call makes some calls, and returns how many the rate refused.
	call := func(count int) (refused int) {
		client := nodetest.DialHTTP(t, node.url, nodetest.Modern, "{}", "Authorization", "Bearer "+token)
		for range count {
			if strings.Contains(string(client.CallTool("fx__pid")), "over its rate limit of 3/d") {
				refused++
			}
		}
		return refused
	}
	before := call(2)
	node.kill()
	testkit.WantContains(t, s.run("calls", "--events"), "token.created")

	node = s.serve()
	if after := call(3); before != 0 || after != 2 {
		t.Errorf("%d of 2 calls were refused before the kill, and %d of 3 after it", before, after)
	}
}

func TestTheAuditTrailHasAFileThatWasNotReloaded(t *testing.T) {
	t.Parallel()
	s := newSite(t, `{}`)
	node := s.serve()
	for words, file := range map[string]string{
		"the rate":    `{"access": [{"who": ["*"], "rate": "x"}]}`,
		"unknown key": `{"access": [{"who": ["*"], "denny": ["**"]}]}`,
		"missing.pem": `{"tls": {"cert": "missing.pem", "key": "missing.pem"}}`,
	} {
		s.write("meshlite.json", file)
		node.await("was not reloaded.*" + words)
		testkit.WantContains(t, s.run("calls", "--kind", "config.failed"), words)
	}
	testkit.WantOmits(t, s.run("calls", "--events"), "config.reloaded")
}
