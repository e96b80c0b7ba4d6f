// Package tenants_test tests tenants through the public API: what each has, what it cannot reach,
// and what is left of it after a crash.
package tenants_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

const shortestInterval = 100 * time.Millisecond

// skipIfShort leaves out a test that mostly loads modules, and has nothing new for the race detector.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes long")
	}
}

func moduleOf(t testing.TB, dir string) []byte {
	t.Helper()
	module, err := os.ReadFile(nodetest.Plugin(t, dir))
	testkit.Must(t, err)
	return module
}

// agent describes the plugin whose tools "run" and "plain" follow a script, with all that a tenant can grant.
func agent(t testing.TB) runtime.Plugin {
	return runtime.Plugin{Module: moduleOf(t, "test/testdata/agent"), Allow: runtime.Allow{State: true, Tools: []string{"**"}}}
}

// script returns the arguments for the agent's tools. Each command is split at "|".
func script(commands ...string) json.RawMessage {
	var split [][]string
	for _, command := range commands {
		split = append(split, strings.Split(command, "|"))
	}
	encoded, _ := json.Marshal(map[string]any{"commands": split})
	return encoded
}

// probe describes the plugin that has a prompt, and the resource probe://colour. Its tool "run" follows steps.
func probe(t testing.TB, colour string) runtime.Plugin {
	return runtime.Plugin{
		Module: moduleOf(t, nodetest.ProbePlugin),
		Config: map[string]string{"colour": colour},
		Allow:  runtime.Allow{State: true, Tools: []string{"**"}},
	}
}

// steps is script for the probe.
func steps(list ...string) json.RawMessage {
	return bytes.Replace(script(list...), []byte(`"commands"`), []byte(`"steps"`), 1)
}

// A customer is a tenant, with helpers that fail the test.
type customer struct {
	*runtime.Tenant
	t *testing.T
}

func newCustomer(t *testing.T, node *runtime.Node, name string, share ...string) customer {
	t.Helper()
	tenant, err := node.Tenant(t.Context(), name, runtime.TenantOptions{Share: share})
	testkit.Must(t, err)
	return customer{tenant, t}
}

func openCustomer(t *testing.T, node *runtime.Node, name string) customer {
	t.Helper()
	tenant, err := node.OpenTenant(t.Context(), name)
	testkit.Must(t, err)
	return customer{tenant, t}
}

func (c customer) install(name string, plugin runtime.Plugin) {
	c.t.Helper()
	testkit.Must(c.t, c.Install(c.t.Context(), name, plugin))
}

// text calls a tool that must succeed.
func (c customer) text(name string, args any, options ...runtime.CallOption) string {
	c.t.Helper()
	result, err := c.Call(c.t.Context(), name, args, options...)
	if err != nil || result.IsError {
		c.t.Fatalf("%s calls %s: %s, %v", c.Name(), name, result.JSON, err)
	}
	return result.Text()
}

// follow has the plugin "agent" follow a script in an ordinary call.
func (c customer) follow(commands ...string) string {
	c.t.Helper()
	return c.text("agent/plain", script(commands...))
}

func (c customer) callError(name string, options ...runtime.CallOption) error {
	_, err := c.Call(c.t.Context(), name, nil, options...)
	return err
}

// addresses returns the addresses of the tenant's tools, with a space between them.
func (c customer) addresses(options ...runtime.CallOption) string {
	c.t.Helper()
	tools, err := c.Tools(c.t.Context(), options...)
	testkit.Must(c.t, err)
	return joinAddresses(tools)
}

func joinAddresses(tools []runtime.Tool) string {
	var addresses []string
	for _, listed := range tools {
		addresses = append(addresses, listed.Address)
	}
	return strings.Join(addresses, " ")
}

// startRun starts a run of the plugin "agent", and returns its id.
func (c customer) startRun(commands ...string) string {
	c.t.Helper()
	task, err := c.StartTask(c.t.Context(), "agent/run", script(commands...))
	testkit.Must(c.t, err)
	return task.ID
}

// awaitMessage waits until a task says something.
func (c customer) awaitMessage(id, words string) {
	c.t.Helper()
	testkit.Eventually(c.t, "the task to say "+words, func() bool {
		task, err := c.Task(c.t.Context(), id)
		testkit.Must(c.t, err)
		return strings.Contains(task.Message, words)
	})
}

// wait returns a task once it has finished or asks.
func (c customer) wait(id string) runtime.Task {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testkit.Patience)
	defer cancel()
	task, err := c.WaitTask(ctx, id)
	testkit.Must(c.t, err)
	return task
}

// reply returns the text of a task that must succeed.
func (c customer) reply(id string) string {
	c.t.Helper()
	result, err := c.wait(id).Reply()
	if err != nil || result.IsError {
		c.t.Fatalf("the task gave %s, %v", result.JSON, err)
	}
	return result.Text()
}

// serve returns the URL of the tenant's endpoint.
func (c customer) serve() string { return serve(c.t, c.Handler()) }

// serve returns the URL of an endpoint. Unlike nodetest.Serve, it leaves the node open at the end.
func serve(t *testing.T, endpoint http.Handler) string {
	server := httptest.NewServer(endpoint)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// bearer returns the header of a new token.
func (c customer) bearer(name string, allow ...string) []string {
	c.t.Helper()
	token, err := c.CreateToken(c.t.Context(), name, runtime.TokenOptions{Allow: allow})
	testkit.Must(c.t, err)
	return []string{"Authorization", "Bearer " + token}
}

// describesCaller is a handler that says who calls it, and for whom.
func describesCaller(_ context.Context, call *tool.Call) (tool.Result, error) {
	caller := call.Caller
	return tool.Text(fmt.Sprintf("%s of %s %v for %s", caller.Identity, caller.Tenant, caller.Groups, caller.Principal().Identity)), nil
}

// counter returns a handler that says how often it has been called.
func counter(count *atomic.Int64) tool.Handler {
	return func(context.Context, *tool.Call) (tool.Result, error) {
		return tool.Text(fmt.Sprint(count.Add(1))), nil
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantNotFound(t *testing.T, err error) {
	t.Helper()
	nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
