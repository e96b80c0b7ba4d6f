package compat_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

func TestReleasedStoreKeepsItsContent(t *testing.T) {
	if *record {
		recordStores(t)
	}
	ctx, known, dataDir := t.Context(), readFacts(t), unpackStore(t, "hub")
	_, err := store.Check(store.Path(dataDir))
	must(t, err)
	hub, _ := startHub(t, dataDir, "now")

	want(t, "the node's key", hub.MeshKey(), known.HubKey)
	calls, err := hub.Calls(ctx, runtime.CallFilter{})
	must(t, err)
	var journal []string
	for _, c := range calls {
		journal = append(journal, fmt.Sprint(c.Sequence, " ", c.Caller, " ", c.Address, " ", c.Status))
	}
	want(t, "the journal, in which a task has its start and its run", strings.Join(journal, ", "),
		"1 program fixture/keep ok, 2 program clock/time ok, 3 program clock/time ok, 4 program clock/time ok")

	task, err := hub.Task(ctx, known.Task)
	must(t, err)
	want(t, "the task's status", task.Status, runtime.TaskCompleted)
	want(t, "the task's result", tool.Result{JSON: task.Result}.Text(), "then")
	want(t, "the keyed result", call(t, hub, "clock/time", nil, runtime.WithIdempotencyKey("once")), "then")
	want(t, "a result with a new key", call(t, hub, "clock/time", nil, runtime.WithIdempotencyKey("new")), "now")
	want(t, "the plugin's state", call(t, hub, "fixture/recall", nil), `state_get|{"note":"from the first release"}`+"\n")

	server := httptest.NewServer(hub.Handler())
	defer server.Close()
	status, _ := listTools(t, server.URL, "")
	want(t, "the status with no token", status, http.StatusUnauthorized)
	_, listed := listTools(t, server.URL, known.Token)
	if !strings.Contains(listed, "clock__time") || strings.Contains(listed, "fixture__") {
		t.Errorf("the token is granted clock/*, and is shown %s", listed)
	}
}

func listTools(t *testing.T, url, token string) (status int, body string) {
	const list = `{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"_meta":` +
		`{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(list))
	must(t, err)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/list"},
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

func TestReleasedPeersLinkAgain(t *testing.T) {
	hub, address := startHub(t, unpackStore(t, "hub"), "now")
	laptop := startGuest(t, "laptop", unpackStore(t, "laptop"), address)
	testkit.Eventually(t, "the hub's tool to reach the laptop", func() bool { return len(laptop.Tools(t.Context())) > 0 })
	want(t, "a call over the link", call(t, laptop, "hub/clock/time", nil), "now")

	peers, err := hub.Peers(t.Context())
	must(t, err)
	if len(peers) != 1 || peers[0].Name != "laptop" || peers[0].Key != readFacts(t).LaptopKey || !peers[0].Enrolled {
		t.Errorf("the hub's peers are %+v", peers)
	}
}

// The invite is good for two nodes, and the laptop was the first.
func TestReleasedInviteAdmitsANode(t *testing.T) {
	_, address := startHub(t, unpackStore(t, "hub"), "now")
	second, third := startGuest(t, "second", "", address), startGuest(t, "third", "", address)
	_, err := second.Join(t.Context(), readFacts(t).Invite)
	must(t, err)
	want(t, "a call over the link", call(t, second, "hub/clock/time", nil), "now")
	_, err = third.Join(t.Context(), readFacts(t).Invite)
	want(t, "a third use of the invite", tool.CodeOf(err), tool.Denied)
}
