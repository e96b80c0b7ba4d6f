package servers_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// serverWithCallersKey describes a child that each identity has to itself, with its secret KEY.
func serverWithCallersKey(t *testing.T, flags ...string) runtime.Server {
	server := scriptedServer(t, flags...)
	server.Credentials = "caller"
	server.Env = map[string]string{"KEY": "${caller:KEY}"}
	return server
}

func setKey(t *testing.T, node *runtime.Node, identity tool.Identity, value string) {
	t.Helper()
	testkit.Must(t, node.Credentials("up", identity).SetSecret(t.Context(), "KEY", value))
}

func TestAChangedSecretTakesEffectAtOnceOnEveryReplica(t *testing.T) {
	t.Parallel()
	log := newRequestLog(t)
	tm := newTeam(t, func(cfg *runtime.Config) { cfg.Servers["up"] = serverWithCallersKey(t, log.flag()) })
	writer, reader := tm.nodes[0], tm.nodes[1]
	ann, bob := runtime.As("token:ann"), runtime.As("token:bob")
	setKey(t, writer, "token:bob", "key-of-bob")
	bobsChild := askChildInfo(t, reader, bob).Pid

	// A value is never expanded again.
	for _, value := range []string{"first-key", "second ${caller:KEY} $1"} {
		setKey(t, writer, "token:ann", value)
		if env := askChildInfo(t, reader, ann).Env; !slices.Contains(env, "KEY="+value) {
			t.Fatalf("after setting %q, the child has %q", value, env)
		}
	}
	annsChild := askChildInfo(t, reader, ann).Pid
	credentials := writer.Credentials("up", "token:ann")
	testkit.Must(t, credentials.SetSecret(t.Context(), "SPARE", "unused"))
	secrets, err := credentials.Secrets(t.Context())
	testkit.Must(t, err)
	if want := []runtime.CallerSecret{{Name: "KEY", Used: true}, {Name: "SPARE"}}; !slices.Equal(secrets, want) {
		t.Errorf("the secrets are %v", secrets)
	}
	if askChildInfo(t, reader, ann).Pid != annsChild {
		t.Error("a secret that the server is not given restarted it")
	}

	running := nodetest.CallLater(t.Context(), reader, "up/hang", ann)
	log.await(t, `"hang"`, 1)
	testkit.Must(t, credentials.RemoveSecret(t.Context(), "KEY"))
	nodetest.WantFailure(t, testkit.Receive(t, "the running call", running), tool.Unavailable, tool.Unknown, "credentials of token:ann")
	nodetest.WantFailure(t, nodetest.CallError(t, reader, "up/about", ann), tool.Denied, tool.NotRun, "meshlite secret set up KEY --as token:ann")
	if askChildInfo(t, reader, bob).Pid != bobsChild {
		t.Error("a change to one identity's secret restarted another's child")
	}
}

func TestAnIdentitysChildHealsAndKeepsItsOutputToItself(t *testing.T) {
	t.Parallel()
	var log testkit.Log
	node := nodeWithServer(t, runtime.Config{Access: everyoneMayUseEverything, Logger: log.Logger()}, serverWithCallersKey(t))
	ann, bob := runtime.As("token:ann"), runtime.As("token:bob")
	setKey(t, node, "token:ann", "key-of-ann")
	setKey(t, node, "token:bob", "key-of-bob")
	annsChild, bobsChild := askChildInfo(t, node, ann).Pid, askChildInfo(t, node, bob).Pid

	reply := `{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}`
	nodetest.CallText(t, node, "up/raw", map[string]string{"text": reply, "stderr": "my diary, and key-of-ann\n"}, ann)
	err := nodetest.CallError(t, node, "up/die", ann)
	nodetest.WantFailure(t, err, tool.Crashed, tool.Unknown, "my diary")
	if askChildInfo(t, node, ann).Pid == annsChild || askChildInfo(t, node, bob).Pid != bobsChild {
		t.Error("want a new child for the identity whose child died, and for that one alone")
	}
	testkit.WantOmits(t, fmt.Sprint(nodetest.CallError(t, node, "up/die", bob), nodetest.SourceStatus(node, "up")), "my diary")
	testkit.Must(t, node.Close())
	testkit.WantContains(t, log.String(), "a caller's own server is down", "token:ann")
	testkit.WantOmits(t, err.Error()+log.String(), "key-of-ann")
}

func TestACallersSecretGoesInItsHeaders(t *testing.T) {
	t.Parallel()
	upstream := newTeamUpstream(t)
	upstream.withLock(func() { upstream.access["key-of-ann"] = "ann" })
	server := runtime.Server{URL: upstream.url, Credentials: "caller", Headers: map[string]string{"Authorization": "Bearer ${caller:KEY}"}}
	node := nodeWithServer(t, runtime.Config{Access: everyoneMayUseEverything}, server)
	setKey(t, node, "token:ann", "key-of-ann")
	setKey(t, node, "token:bob", "wrong-key")
	if got := nodetest.CallText(t, node, "up/whoami", nil, runtime.As("token:ann")); got != "ann" {
		t.Errorf("got %q", got)
	}
	nodetest.WantFailure(t, nodetest.CallError(t, node, "up/whoami", runtime.As("token:bob")), tool.Unavailable, tool.NotRun, http.StatusText(http.StatusUnauthorized))
	nodetest.WantFailure(t, nodetest.CallError(t, node, "up/whoami", runtime.As("user:a|b")), tool.Denied, tool.NotRun, "--as 'user:a|b'")

	ctx := t.Context()
	anns := node.Credentials("up", "token:ann")
	_, loginErr := anns.StartLogin(ctx, "")
	_, sharedLoginErr := node.StartLogin(ctx, "up", "")
	for words, err := range map[string]error{
		"control character":    anns.SetSecret(ctx, "KEY", "two\nlines"),
		"is empty":             anns.SetSecret(ctx, "KEY", " "),
		"cannot name a secret": anns.SetSecret(ctx, "a/b", "value"),
		"longer than":          anns.SetSecret(ctx, "KEY", strings.Repeat("x", 64<<10+1)),
		"has no secret":        anns.RemoveSecret(ctx, "OTHER"),
		"no source named":      node.Credentials("down", "token:ann").SetSecret(ctx, "KEY", "value"),
		"none was given":       node.Credentials("up", "").SetSecret(ctx, "KEY", "value"),
		"has no login":         loginErr,
		"name the identity":    sharedLoginErr,
	} {
		testkit.WantContains(t, fmt.Sprint(err), words)
	}
	nodetest.CallText(t, node, "up/whoami", nil, runtime.As("token:ann"))
}

func TestCallersCredentialsAreChecked(t *testing.T) {
	t.Parallel()
	const address = "http://127.0.0.1:1/mcp"
	robot := runtime.ServerOAuth{Grant: "client_credentials", ClientID: "id", ClientSecret: "secret"}
	for words, server := range map[string]runtime.Server{
		`must be "node" or "caller"`:    {Command: "x", Credentials: "user"},
		`needs "credentials": "caller"`: {Command: "x", Env: map[string]string{"K": "${caller:K}"}},
		"with no default":               {Command: "x", Credentials: "caller", Env: map[string]string{"K": "${caller:K:-shared}"}},
		`only in "headers" and "env"`:   {Command: "x", Credentials: "caller", Args: []string{"${caller:K}"}},
		"client credentials":            {URL: address, Credentials: "caller", OAuth: robot},
		"the same user":                 {URL: address, Credentials: "caller", Headers: map[string]string{"authorization": "Bearer shared"}},
	} {
		testkit.WantContains(t, fmt.Sprint(server.Check()), words)
	}
	for header, want := range map[string]int{"authorization": 1, "*": 0, "X-Request-Id": 0} {
		server := runtime.Server{URL: address, Settings: tool.Settings{ForwardHeaders: []string{header}}}
		warnings, err := runtime.Config{Servers: map[string]runtime.Server{"up": server}}.Sources()[0].Check()
		if err != nil || len(warnings) != want {
			t.Errorf("forwarding %s gives the warnings %q, %v", header, warnings, err)
		}
	}
}

func TestExportingCallersCredentialsToATrustedPeerIsWarnedOf(t *testing.T) {
	t.Parallel()
	worker, all := []string{"worker"}, []string{"**"}
	for name, c := range map[string]struct {
		mesh runtime.Mesh
		rule runtime.Rule
		want int
	}{
		"exported":     {runtime.Mesh{Trust: worker, Export: all}, runtime.Rule{}, 1},
		"untrusted":    {runtime.Mesh{Export: all}, runtime.Rule{}, 0},
		"not exported": {runtime.Mesh{Trust: worker, Export: []string{"other/*"}}, runtime.Rule{}, 0},
		"denied":       {runtime.Mesh{Trust: worker, Export: all}, runtime.Rule{Deny: []string{"up/**"}}, 0},
		"allowed":      {runtime.Mesh{Trust: worker}, runtime.Rule{Allow: all}, 0},
	} {
		c.rule.Who = []string{"peer:worker"}
		servers := map[string]runtime.Server{"up": {URL: "http://127.0.0.1:1/mcp", Credentials: "caller"}}
		warnings, err := runtime.Config{Servers: servers, Mesh: c.mesh, Access: []runtime.Rule{c.rule}}.Sources()[0].Check()
		if err != nil || len(warnings) != c.want {
			t.Errorf("%s: got the warnings %q, %v", name, warnings, err)
		}
	}
}

func TestARefusalIsRecordedUnderItsAddressBeforeAnyoneHasListed(t *testing.T) {
	t.Parallel()
	node := nodeWithServer(t, runtime.Config{Access: []runtime.Rule{{Who: []string{"token:ann"}, Allow: []string{"**"}}}}, serverWithCallersKey(t))
	nodetest.WantFailure(t, nodetest.CallError(t, node, "up__about", runtime.As("token:ann")), tool.Denied, tool.NotRun, "has no secret")
	nodetest.WantFailure(t, nodetest.CallError(t, node, "up__about", runtime.As("token:bob")), tool.NotFound, tool.NotRun)
	calls, err := node.Calls(t.Context(), runtime.CallFilter{Address: "up/about", Status: "denied"})
	if err != nil || len(calls) != 2 {
		t.Errorf("the journal has the refusals %v, %v", calls, err)
	}
}
