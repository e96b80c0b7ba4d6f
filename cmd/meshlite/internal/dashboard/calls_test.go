package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// signedInNode returns the dashboard of a new node, and a session.
func signedInNode(t *testing.T, cfg runtime.Config) (*Dashboard, string) {
	t.Helper()
	node, err := runtime.New(cfg)
	testkit.Must(t, err)
	t.Cleanup(func() { node.Close() })
	d := New(node)
	return d, request(d, "POST /ui/api/session", newCode(d)).Body.String()
}

func getJSON[T any](t *testing.T, d *Dashboard, session, path string) T {
	t.Helper()
	var value T
	reply := request(d, "GET /ui/api/"+path, session)
	if err := json.Unmarshal(reply.Body.Bytes(), &value); err != nil {
		t.Fatalf("%s gave %s", path, reply.Body)
	}
	return value
}

func TestToolsAndTheJournalNeedASession(t *testing.T) {
	t.Parallel()
	d := New(nil)
	for _, route := range []string{"GET tool", "GET held", "POST approve", "POST answers/1", "GET resource", "GET calls", "GET events", "GET tokens", "POST tasks"} {
		if got := request(d, strings.Replace(route, " ", " /ui/api/", 1), "").Code; got != http.StatusUnauthorized {
			t.Errorf("%s gave %d with no session", route, got)
		}
	}
}

func TestToolsAreListedWhileASourceIsStillStarting(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice that its client has gone.
		<-r.Context().Done()
	}))
	t.Cleanup(silent.Close)
	d, session := signedInNode(t, runtime.Config{
		Servers: map[string]runtime.Server{"slow": {URL: silent.URL}},
		Limits:  tool.Limits{FirstListTimeout: time.Hour},
	})
	nothing := func(context.Context, struct{}) (string, error) { return "", nil }
	testkit.Must(t, runtime.AddFunc(d.node, "local/nothing", "Stay idle", nothing))

	if list := getJSON[toolList](t, d, session, "tools?query=idle"); len(list.Tools) != 1 {
		t.Errorf("the search found %+v", list)
	}
	if found := getJSON[*toolView](t, d, session, "tool?address=local/nothing"); found == nil {
		t.Error("the tool was not found by its address")
	}
	for _, source := range d.node.Status().Sources {
		if source.Name == "slow" && source.Error != "" {
			t.Errorf("the list waited until the source had failed: %s", source.Error)
		}
	}
}

func TestNoContentIsLeftOutWithoutASign(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", maxTextBytes+1)
	blocks := `{"type":"hologram","id":9007199254740993},` +
		`{"type":"image","mimeType":"image/png,<script>","data":"not base64"},` +
		`{"type":"text","text":"` + long + `"},` +
		`{"type":"audio","data":"` + strings.Repeat("AAAA", maxContentBytes/3) + `"}` +
		strings.Repeat(`,{"type":"text","text":"more"}`, maxBlocks)
	view := newResultView(tool.Result{JSON: []byte(`{"content":[` + blocks + `]}`)}, nil)

	if unknown := view.Content[0]; unknown.Name != "hologram" || !strings.Contains(unknown.Text, "9007199254740993") {
		t.Errorf("an unknown block is shown as %+v", unknown)
	}
	if malformed := view.Content[1]; malformed.Problem == "" || malformed.MIMEType != "" {
		t.Errorf("a malformed image is shown as %+v", malformed)
	}
	if cut := view.Content[2]; string(cut.Data) != long || !strings.HasSuffix(cut.Text, "bytes in all)") {
		t.Errorf("a long text has %d bytes to show and %d to save", len(cut.Text), len(cut.Data))
	}
	if huge := view.Content[3]; huge.Problem == "" || huge.Data != nil || huge.Size != maxContentBytes {
		t.Errorf("a huge sound has the problem %q and the size %d", huge.Problem, huge.Size)
	}
	if len(view.Content) != maxBlocks || view.Omitted != 4 {
		t.Errorf("%d blocks are shown and %d omitted", len(view.Content), view.Omitted)
	}
}

func TestAResourceThatCameAsTextIsShownAsText(t *testing.T) {
	t.Parallel()
	view := newResourceView([]byte(`{"uri":"file:///main.ts","mimeType":"video/mp2t","text":"let a = 1"}`))
	if view.Kind != "file" || view.Text != "let a = 1" {
		t.Errorf("it is shown as %+v", view)
	}
}

func TestPagesReachEachEventOnce(t *testing.T) {
	t.Parallel()
	const tokens = 2*journalPageSize + 7
	d, session := signedInNode(t, runtime.Config{})
	for i := range tokens {
		_, err := d.node.CreateToken(t.Context(), fmt.Sprint("t", i), runtime.TokenOptions{})
		testkit.Must(t, err)
	}
	next := tokens - 1
	for before := "0"; before != ""; {
		page := getJSON[journalPage[runtime.Event]](t, d, session, "events?kind=token&before="+before)
		for _, event := range page.Records {
			if event.Subject != fmt.Sprint("t", next) {
				t.Fatalf("got %+v, want the token t%d", event, next)
			}
			next--
		}
		before = page.Older
	}
	if next != -1 {
		t.Errorf("%d events were not reached", next+1)
	}
}

func TestTheTokenReportSaysWhenTheJournalHasDroppedCalls(t *testing.T) {
	t.Parallel()
	d, session := signedInNode(t, runtime.Config{Journal: runtime.Journal{Calls: 16}})
	nothing := func(context.Context, struct{}) (string, error) { return "", nil }
	testkit.Must(t, runtime.AddFunc(d.node, "local/nothing", "", nothing))
	for range 40 {
		_, err := d.node.Call(t.Context(), "local/nothing", nil)
		testkit.Must(t, err)
	}
	testkit.Eventually(t, "a partial report", func() bool { return getJSON[tokenReport](t, d, session, "tokens").Partial })
	if report := getJSON[tokenReport](t, d, session, "tokens?since=2999-01-01T00:00:00Z"); report.Partial {
		t.Error("a period that begins after the oldest call is said to be partial")
	}
}
