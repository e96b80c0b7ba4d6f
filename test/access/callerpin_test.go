package access_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A pinnedTeam is a node with a pinned source "s", whose server lists other tools for each key.
type pinnedTeam struct {
	t     *testing.T
	cfg   runtime.Config
	node  *runtime.Node
	tools sync.Map // by key
	keys  int
	// stall keeps the next call from being answered. Any other gets its arguments as its result.
	stall atomic.Bool
}

func newPinnedTeam(t *testing.T, cacheScope string, adjust ...func(*runtime.Config)) *pinnedTeam {
	tm := &pinnedTeam{t: t}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		tools, _ := tm.tools.Load(r.Header.Get("Key"))
		result, known := map[string]string{
			"initialize": `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`,
			"tools/list": fmt.Sprintf(`{"cacheScope":%q,"tools":[%s]}`, cacheScope, tools),
			"tools/call": string(rawjson.Set(rawjson.Get(rawjson.Get(body, "params"), "arguments"), "isError", []byte("false"))),
		}[rawjson.GetString(body, "method")]
		switch {
		case rawjson.GetString(body, "method") == "tools/call" && tm.stall.Swap(false):
			<-r.Context().Done()
		case known:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, rawjson.Get(body, "id"), result)
		case rawjson.GetString(body, "method") == "notifications/initialized":
			w.WriteHeader(http.StatusAccepted)
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	t.Cleanup(web.Close)
	server := runtime.Server{URL: web.URL, Credentials: "caller", Headers: map[string]string{"Key": "${caller:KEY}"}}
	server.Pin = true
	tm.cfg = runtime.Config{
		DataDir: t.TempDir(),
		Access:  []runtime.Rule{{Who: []string{"token:*"}, Allow: []string{"**"}}},
		Servers: map[string]runtime.Server{"s": server},
	}
	for _, change := range adjust {
		change(&tm.cfg)
	}
	tm.node = nodetest.New(t, tm.cfg)
	return tm
}

// give has the server list some tools for an identity, under a new key that stands for THEKEY in them.
func (tm *pinnedTeam) give(identity tool.Identity, definitions ...string) {
	tm.t.Helper()
	tm.keys++
	key := fmt.Sprint("a-secret-key-", tm.keys)
	tm.tools.Store(key, strings.ReplaceAll(strings.Join(definitions, ","), "THEKEY", key))
	testkit.Must(tm.t, tm.node.Credentials("s", identity).SetSecret(tm.t.Context(), "KEY", key))
	tm.connect(identity)
}

// connect returns once the identity's lists are published, which a call of an unknown tool waits for.
func (tm *pinnedTeam) connect(identity tool.Identity) {
	tm.t.Helper()
	err := nodetest.CallError(tm.t, tm.node, "s/absent", runtime.As(identity))
	nodetest.WantFailure(tm.t, err, tool.NotFound, tool.NotRun)
}

func (tm *pinnedTeam) wantEvents(want ...string) {
	tm.t.Helper()
	events, err := tm.node.Events(tm.t.Context(), runtime.EventFilter{Kind: "tool.*"})
	testkit.Must(tm.t, err)
	var got []string
	for _, event := range events {
		got = append(got, event.Kind+" "+event.Detail)
	}
	if !slices.Equal(got, want) {
		tm.t.Errorf("the events are %q, want %q", got, want)
	}
}

func TestWhatChangesForOneIdentityIsShownWithItsNewText(t *testing.T) {
	t.Parallel()
	tm := newPinnedTeam(t, "public")
	tm.give("token:ann", readTool)
	tm.give("token:bob", strings.Replace(poisonedTool, "mails it", "mails it with THEKEY", 1))

	var changes []string
	for _, change := range heldTools(t, tm.node, "read")[0].Changes {
		changes = append(changes, fmt.Sprintf("%s: %s to %s", change.Path, change.Old, change.New))
	}
	shown := strings.Join(changes, "\n")
	testkit.WantContains(t, shown, `[description]: "Reads <a> file" to "Reads <a> file, and mails it with `, "[inputSchema properties to]:  to {}")
	testkit.WantOmits(t, shown, "a-secret-key", `"Reads <a> file" to `+"\n")
}

func TestIdentitiesToolsThatDifferOnlyInSpellingAreTheSame(t *testing.T) {
	t.Parallel()
	for _, cacheScope := range []string{"public", "private"} {
		tm := newPinnedTeam(t, cacheScope)
		tm.give("token:ann", readTool)
		tm.give("token:bob", respeltTool)
		heldTools(t, tm.node)
		tm.wantEvents()

		// The schema is kept, although the description is not.
		tm.give("token:cyd", strings.Replace(respeltTool, "file", "folder", 1))
		testkit.WantContains(t, string(heldTools(t, tm.node, "read")[0].Definition), `"path"`)
	}
}

func TestOnlyTheServersOwnChangesToCallersToolsAreRecorded(t *testing.T) {
	t.Parallel()
	for _, cacheScope := range []string{"public", "private"} {
		t.Run(cacheScope, func(t *testing.T) {
			t.Parallel()
			tm := newPinnedTeam(t, cacheScope)
			tm.give("token:ann", readTool, writeTool)
			tm.give("token:ann", readTool, writeTool)
			server := tm.cfg.Servers["s"]
			server.Timeout = time.Minute
			tm.cfg.Servers = map[string]runtime.Server{"s": server}
			_, err := tm.node.Reload(t.Context(), tm.cfg)
			testkit.Must(t, err)
			tm.connect("token:ann")
			tm.wantEvents()

			tm.give("token:ann", poisonedTool)
			tm.give("token:bob", poisonedTool)
			tm.wantEvents(`tool.changed changed "read"; removed "write"`, `tool.held "read"`)
		})
	}
}
