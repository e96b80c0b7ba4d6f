package access_test

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// longText has characters of every length, in UTF-8 and as JSON.
var longText = strings.Repeat("a\"é€😀\n\x01\u2028<", 600)

var anyoneMayCall = []runtime.Rule{{Who: []string{"local", "token:*", "plugin:*"}, Allow: []string{"**"}}}

// addMirror adds s/mirror, whose result is its arguments.
func addMirror(t *testing.T, node *runtime.Node, settings tool.Settings) {
	const definition = `{"name":"mirror","inputSchema":{"type":"object"},"outputSchema":{"type":"object","required":["text"]}}`
	mirror := func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return rawjson.Result(call.Arguments, 100)
	}
	source := nodetest.FixedSource{Catalogue: tool.Catalogue{Tools: nodetest.Items("name", definition)}, Handler: mirror}
	testkit.Must(t, node.AddSource(t.Context(), "s", source, settings))
}

var partURI = regexp.MustCompile(`meshlite://~/\w+/1`)

// cutFor has an identity call a tool that gives text, and returns the link in its result.
func cutFor(t *testing.T, node *runtime.Node, identity tool.Identity, address, text string) string {
	t.Helper()
	return partURI.FindString(nodetest.CallText(t, node, address, tool.Text(text).JSON, runtime.As(identity)))
}

// readWhole follows the parts of a result from the first.
func readWhole(t *testing.T, node *runtime.Node, identity tool.Identity, uri string) (string, error) {
	var whole strings.Builder
	for {
		result, err := node.Do(t.Context(), tool.Call{Method: tool.ReadResource, Name: uri, Caller: tool.Caller{Identity: identity}})
		if err != nil {
			return "", err
		}
		var part mcp.ReadResourceResult
		testkit.Must(t, json.Unmarshal(result.JSON, &part))
		whole.WriteString(part.Contents[0].Text)
		uri, _ = part.Meta["meshlite/next"].(string)
		if uri == "" {
			return whole.String(), nil
		}
	}
}

func wantWhole(t *testing.T, node *runtime.Node, identity tool.Identity, uri, want string) {
	t.Helper()
	if whole, err := readWhole(t, node, identity, uri); whole != want {
		t.Errorf("the whole at %q has %d bytes, want %d: %v", uri, len(whole), len(want), err)
	}
}

func wantNoWhole(t *testing.T, node *runtime.Node, identity tool.Identity, uri string) {
	t.Helper()
	_, err := readWhole(t, node, identity, uri)
	nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun, "kept only for a while")
}

func TestACutResultIsValidAndWithinItsSize(t *testing.T) {
	t.Parallel()
	text := string(rawjson.Quote(longText))
	image := `{"type":"image","mimeType":"image/png","data":"` + strings.Repeat("AAAA", 2000) + `"}`
	cases := map[string]string{
		"text":               `{"content":[{"type":"text","text":` + text + `}]}`,
		"structured":         string(tool.Structured(json.RawMessage(`{"text":` + text + `}`)).JSON),
		"structured alone":   `{"structuredContent":{"text":` + text + `}}`,
		"an image, and text": `{"content":[` + image + `,{"type":"text","text":"a\"é"}],"isError":true}`,
		"embedded":           `{"content":[{"type":"resource","resource":{"uri":"https://example.com","text":` + text + `}}]}`,
		"a large _meta":      `{"content":[{"type":"text","text":"a\"é"}],"_meta":{"text":` + text + `}}`,
	}
	for _, limit := range []tool.Size{512, 1001, 4 * tool.KiB} {
		node := nodetest.New(t, runtime.Config{})
		addMirror(t, node, tool.Settings{MaxResult: limit})
		for _, version := range []string{nodetest.Modern, nodetest.Legacy, "2025-03-26"} {
			client := nodetest.DialStream(t, node, version, "", runtime.StreamOptions{})
			testkit.WantOmits(t, client.Request("tools/list", "{}").At("result"), "outputSchema")
			for name, whole := range cases {
				cut := client.Request("tools/call", `{"name":"s__mirror","arguments":`+whole+`}`).At("result")
				var result mcp.CallToolResult
				testkit.Must(t, json.Unmarshal([]byte(cut), &result))
				_, hasLink := result.Content[len(result.Content)-1].(*mcp.ResourceLink)
				isIntact := utf8.ValidString(cut) && !strings.ContainsRune(cut, utf8.RuneError) && !strings.Contains(cut, "AAAA")
				hasStart := strings.Contains(cut, `"é`) || limit == 512
				if len(cut) > int(limit) || !isIntact || !hasStart || hasLink != (version != "2025-03-26") || result.IsError != strings.Contains(whole, "isError") {
					t.Errorf("%s was cut to %s for %s, and has %d bytes: %s", name, limit, version, len(cut), cut)
				}
				uri := partURI.FindString(cut)
				if part := client.Request("resources/read", fmt.Sprintf(`{"uri":%q}`, uri)).At("result"); part == "" || len(part) > int(limit) {
					t.Errorf("a part within %s has %d bytes", limit, len(part))
				}
				if name == "text" {
					whole = longText
				}
				if version == nodetest.Modern {
					wantWhole(t, node, tool.Local, uri, whole)
				}
			}
		}
	}
}

func TestOnlyClientsGetACutResultAndOnlyTheirOwnWhole(t *testing.T) {
	t.Parallel()
	shared, _ := nodetest.SharedStore(t)
	node := nodetest.New(t, runtime.Config{Name: "a", Store: shared, Access: anyoneMayCall})
	replica := nodetest.New(t, runtime.Config{Name: "b", Store: shared, Access: anyoneMayCall})
	addMirror(t, node, tool.Settings{MaxResult: 300 * tool.KiB, Tasks: map[string]tool.TaskMode{"*": tool.TaskOptional}})
	text := strings.Repeat(longText, 120) // It takes several pieces of the store.

	for _, code := range []tool.Identity{tool.Program, "plugin:p"} {
		if got := nodetest.CallText(t, node, "s/mirror", tool.Text(text).JSON, runtime.As(code)); got != text {
			t.Errorf("%s got %d bytes", code, len(got))
		}
	}
	if uri := cutFor(t, node, "token:ann", "s/mirror", "small"); uri != "" || node.Tools(t.Context())[0].OutputSchema == nil {
		t.Error("a small result was cut, or the program lacks the schema")
	}
	uri := cutFor(t, node, "token:ann", "s/mirror", text)
	wantWhole(t, replica, "token:ann", uri, text)
	wantNoWhole(t, replica, "token:bob", uri)
	for _, part := range []string{"0", "-1", "1000000", "x", ""} {
		wantNoWhole(t, node, "token:ann", strings.TrimSuffix(uri, "1")+part)
	}
	testkit.Must(t, replica.SetAccess(nil))
	wantNoWhole(t, replica, "token:ann", uri)

	task, err := node.StartTask(t.Context(), "s/mirror", tool.Text(text).JSON, runtime.As(tool.Local))
	testkit.Must(t, err)
	_, err = node.WaitTask(t.Context(), task.ID)
	testkit.Must(t, err)
	client := nodetest.DialStream(t, node, nodetest.Modern, `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`, runtime.StreamOptions{})
	cut := client.Request("tasks/get", fmt.Sprintf(`{"taskId":%q}`, task.ID)).At("result", "result")
	wantWhole(t, node, tool.Local, partURI.FindString(cut), text)
}

func TestAPeersResultIsCutWhereTheCallEntered(t *testing.T) {
	t.Parallel()
	front := nodetest.NewMeshNode(t, "front", func(cfg *runtime.Config) { cfg.Access = anyoneMayCall })
	back := nodetest.NewMeshNode(t, "back")
	addMirror(t, back.Node, tool.Settings{MaxResult: 4 * tool.KiB})
	front.MustJoin(back)
	front.AwaitTool("back/s/mirror")
	wantWhole(t, front.Node, "token:ann", cutFor(t, front.Node, "token:ann", "back/s/mirror", longText), longText)
	if got := nodetest.CallText(t, front.Node, "back/s/mirror", tool.Text(longText).JSON); got != longText {
		t.Errorf("the program got %d bytes", len(got))
	}
}

func TestKeptResultsAreBoundedAndShared(t *testing.T) {
	t.Parallel()
	shared, backEnd := nodetest.SharedStore(t)
	node := nodetest.New(t, runtime.Config{Store: shared, Access: anyoneMayCall, Limits: tool.Limits{KeptResults: 100 * tool.KiB}})
	addMirror(t, node, tool.Settings{MaxResult: tool.KiB})
	text := strings.Repeat("x", 10_000)

	modest := cutFor(t, node, "token:modest", "s/mirror", text[:2000])
	var links []string
	for range 3 {
		links = append(links, cutFor(t, node, "token:ann", "s/mirror", text))
	}
	wantNoWhole(t, node, "token:ann", links[0])
	wantWhole(t, node, "token:ann", links[1], text)
	for i := range 24 {
		cutFor(t, node, tool.Identity(fmt.Sprint("token:", i/2)), "s/mirror", text)
	}
	wantWhole(t, node, "token:modest", modest, text[:2000])
	if stored := len(fmt.Sprint(storekit.Content(t, backEnd, "result/piece/"))); stored > 101<<10 {
		t.Errorf("the store has %d bytes of results", stored)
	}
	tooLarge := nodetest.CallText(t, node, "s/mirror", tool.Text(text+text+text).JSON, runtime.As("token:ann"))
	testkit.WantContains(t, tooLarge, "xxx", "could not be kept")

	shared, backEnd = nodetest.SharedStore(t)
	node = nodetest.New(t, runtime.Config{Store: shared, Limits: tool.Limits{Retention: 100 * time.Millisecond}})
	addMirror(t, node, tool.Settings{MaxResult: tool.KiB})
	cutFor(t, node, tool.Local, "s/mirror", text)
	testkit.Eventually(t, "the result to expire", func() bool { return len(storekit.Content(t, backEnd, "result/")) == 0 })
}

func TestACutResultStaysInItsTenant(t *testing.T) {
	t.Parallel()
	shared, backEnd := nodetest.SharedStore(t)
	node := nodetest.New(t, runtime.Config{Store: shared})
	addMirror(t, node, tool.Settings{MaxResult: 4 * tool.KiB})
	var tenants []*runtime.Tenant
	for _, name := range []string{"acme", "acme2"} {
		tenant, err := node.Tenant(t.Context(), name, runtime.TenantOptions{Share: []string{"s/*"}})
		testkit.Must(t, err)
		testkit.Must(t, tenant.SetAccess(t.Context(), anyoneMayCall))
		tenants = append(tenants, tenant)
	}
	cut, err := tenants[0].Call(t.Context(), "s/mirror", tool.Text(longText).JSON, runtime.As(tool.Local))
	testkit.Must(t, err)
	read := tool.Call{Method: tool.ReadResource, Name: partURI.FindString(cut.Text()), Caller: tool.Caller{Identity: tool.Local}}
	_, err = tenants[0].Do(t.Context(), read)
	testkit.Must(t, err)
	_, err = tenants[1].Do(t.Context(), read)
	nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun)
	wantNoWhole(t, node, tool.Local, read.Name)

	testkit.Must(t, tenants[0].Erase(t.Context()))
	if left := storekit.Content(t, backEnd, "result/"); len(left) > 0 {
		t.Errorf("the erased tenant left %d keys", len(left))
	}
}
