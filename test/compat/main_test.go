// Package compat_test checks that what releases made still works: their stores, exports and plugins,
// and a peer that is written from the protocol pages. The files in testdata are those releases', and
// must not change. record_test.go says how they were made.
package compat_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/oauthtest"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// A phase says whether the stores are being made or used. Its value is in the recorded results.
type phase string

const (
	making phase = "then"
	using  phase = "now"
)

// waitArguments are those of clock/wait.
type waitArguments struct {
	Text string `json:"text,omitempty"`
}

// signalsStart is the arguments of a call to clock/wait that says when it has begun.
var signalsStart = waitArguments{"asked then"}

// asksQuestion is the arguments of a call to clock/wait that asks whenQuestion.
var asksQuestion = waitArguments{"asks"}

const whenQuestion = `{"message":"When?","requestedSchema":{"type":"object","properties":{}}}`

// addClock adds clock/time, which names the phase, and clock/wait, which never
// answers while the stores are being made.
func addClock(t *testing.T, node *runtime.Node, when phase, began chan<- struct{}) {
	testkit.Must(t, runtime.AddFunc(node, "clock/time", "", func(context.Context, struct{}) (string, error) { return string(when), nil }))
	testkit.Must(t, runtime.AddFunc(node, "clock/wait", "", func(ctx context.Context, in waitArguments) (string, error) {
		if when == making {
			if in == signalsStart {
				began <- struct{}{}
			}
			if in == asksQuestion {
				_, err := runtime.CurrentCall(ctx).Ask(ctx, tool.Elicit, []byte(whenQuestion))
				return "", err
			}
			<-ctx.Done()
		}
		return in.Text, ctx.Err()
	}))
}

// An upstreamServer is a legacy MCP server behind OAuth. Hubs reach it as their proxy, so that it can
// keep the URL that it had when the stores were made.
type upstreamServer struct {
	*oauthtest.Server
	when   phase
	began  chan struct{} // gets a value for each call with signalsStart
	proxy  *url.URL
	probes atomic.Int32
	key    atomic.Pointer[string] // the latest request's X-Key header
}

// startUpstream serves at recordedURL, or if that is empty at a new URL.
func startUpstream(t *testing.T, when phase, recordedURL string) *upstreamServer {
	upstream := &upstreamServer{when: when, began: make(chan struct{}, 16)}
	node := nodetest.New(t, runtime.Config{})
	addClock(t, node, when, upstream.began)
	upstream.Server = oauthtest.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		upstream.key.Store(new(r.Header.Get("X-Key")))
		if r.Header.Get("Mcp-Method") != "server/discover" {
			node.Handler().ServeHTTP(w, r)
			return
		}
		upstream.probes.Add(1)
		w.WriteHeader(http.StatusBadRequest)
	}))
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	upstream.URL = cmp.Or(recordedURL, server.URL)
	upstream.proxy = &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
	return upstream
}

// startHub starts a node with a source of each kind, and returns where it listens for peers.
func startHub(t *testing.T, dataDir string, upstream *upstreamServer) (*runtime.Node, string) {
	listener := testkit.Listen(t)
	hub := nodetest.New(t, runtime.Config{
		Name:    "hub",
		DataDir: dataDir,
		Limits:  lastingLimits,
		Proxy:   http.ProxyURL(upstream.proxy),
		Mesh:    runtime.Mesh{Listener: listener, Advertise: "hub.invalid:7701", Export: []string{"clock/*", "api/*"}},
		Servers: map[string]runtime.Server{"api": {URL: upstream.URL + "/mcp", Settings: tool.Settings{
			Retry: []string{"*"},
			Tasks: map[string]tool.TaskMode{"*": tool.TaskOptional},
		}}},
	})
	addClock(t, hub, upstream.when, upstream.began)
	testkit.Must(t, hub.AddPlugin(t.Context(), "fixture", runtime.Plugin{Module: readPlugin(t), Allow: runtime.Allow{State: true}}))
	return hub, listener.Addr().String()
}

// startJoiner starts a node that finds the hub's advertised address at hubAddress.
func startJoiner(t *testing.T, name, dataDir, hubAddress string) *runtime.Node {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "hub.invalid:7701" {
			t.Errorf("%s dials %s", name, address)
		}
		return new(net.Dialer).DialContext(ctx, network, hubAddress)
	}
	return nodetest.New(t, runtime.Config{Name: name, DataDir: dataDir, Limits: lastingLimits, Mesh: runtime.Mesh{Dial: dial}})
}

// postModern sends a node a modern client's request about name. Params, if any, end in a comma.
func postModern(t *testing.T, node *runtime.Node, token, method, name, params string) (status int, body string) {
	text := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",
		"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}}}`, method, params)
	server := httptest.NewServer(node.Handler())
	defer server.Close()
	headers := []string{"Mcp-Protocol-Version", nodetest.Modern, "Mcp-Method", method, "Mcp-Name", name}
	if token != "" {
		headers = append(headers, "Authorization", "Bearer "+token)
	}
	response := nodetest.Post(t, server.URL, text, headers...)
	reply, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(reply)
}

func wantEqual[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
