//go:build outside

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
)

// A shop is an MCP server over HTTP, to which a test adds the tools that it needs.
type shop struct {
	*mcp.Server
	url string
}

func newShop(t *testing.T) shop {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"}, nil)
	listener := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(listener.Close)
	return shop{Server: server, url: listener.URL}
}

func (s shop) add(name, description, schema string, handler mcp.ToolHandler) {
	s.AddTool(&mcp.Tool{Name: name, Description: description, InputSchema: json.RawMessage(schema)}, handler)
}

const noArguments = `{"type":"object","properties":{}}`

// echoArguments puts a word in front, so that the page shows the very bytes and does not indent them.
func echoArguments(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return textResult("got " + string(request.Params.Arguments)), nil
}

func TestDashboardShowsContentAndQuestions(t *testing.T) {
	t.Parallel()
	const script = `<script>alert(1)</script>`
	svg := `<svg xmlns="http://www.w3.org/2000/svg" width="120" height="40" onload="alert(1)">` + script + `<rect width="120" height="40" rx="8" fill="teal"/></svg>`
	wave := append([]byte("RIFF\x44\x03\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x40\x1f\x00\x00\x40\x1f\x00\x00\x01\x00\x08\x00data\x20\x03\x00\x00"), make([]byte, 800)...)
	shop := newShop(t)
	shop.add("mixed", "Gives every kind of content", noArguments, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{
			StructuredContent: json.RawMessage(`{"id":9007199254740993}`),
			Content: []mcp.Content{
				&mcp.ImageContent{MIMEType: "image/svg+xml", Data: []byte(svg)},
				&mcp.ImageContent{MIMEType: "text/html", Data: []byte(script)},
				&mcp.AudioContent{MIMEType: "audio/wav", Data: wave},
				&mcp.ResourceLink{URI: "javascript:alert(1)", Name: "a trap"},
				&mcp.ResourceLink{URI: shop.url + "/manual", Name: "the manual"},
				&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "ui://page.html", MIMEType: "text/html", Text: "<h1>Hello</h1>" + script}},
				&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "file:///logo.svg", MIMEType: "image/svg+xml", Text: svg}},
				&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "file:///data.bin", Blob: []byte{0, 1, 255}}},
			},
		}, nil
	})
	everything, err := filepath.Abs("testdata/browser/node_modules/.bin/mcp-server-everything")
	testkit.Must(t, err)
	s := newSite(t, fmt.Sprintf(`{"mcpServers": {"everything": {"command": %s}, "shop": {"url": %s}}}`, quote(everything), quote(shop.url)))
	s.serve()
	s.awaitTool("everything/trigger-url-elicitation")
	s.awaitTool("shop/mixed")
	tab := s.openDashboard()
	tab.check("tools.js#contentOfEverything")
	tab.check("tools.js#contentRunsNoScript", shop.url)
	tab.check("tools.js#questionAsAForm")
	tab.check("tools.js#otherQuestions", shop.url)
	tab.check("tools.js#progressAndCancel")
}

const orderSchema = `{
	"type": "object",
	"required": ["id", "customer", "note"],
	"properties": {
		"id": {"type": "integer", "minimum": 1, "maximum": 9223372036854775807, "description": "The order's number"},
		"account": {"type": "integer", "default": 9007199254740993},
		"customer": {"$ref": "#/$defs/Customer"},
		"note": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
		"speed": {"enum": ["slow", "fast", 18446744073709551615], "default": "slow"},
		"lines": {"type": "array", "maxItems": 2, "items": {"type": "object", "required": ["sku"], "properties": {"sku": {"type": "string"}, "weight": {"type": "number", "exclusiveMinimum": 0}}}},
		"gift": {"anyOf": [{"$ref": "#/$defs/Gift"}, {"type": "null"}], "default": null},
		"labels": {"type": "object", "additionalProperties": {"type": ["string", "boolean"]}},
		"loop": {"$ref": "#/properties/loop"}
	},
	"$defs": {
		"Customer": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string", "minLength": 2}, "referrer": {"$ref": "#/$defs/Customer"}}},
		"Gift": {"allOf": [{"type": "object", "required": ["to"], "properties": {"to": {"type": "string"}}}, {"properties": {"wrapped": {"type": "boolean", "default": true}}}]}
	}
}`

// generatedSchema has what zod 3 writes for optional().nullable(), zod 4 for describe().nullable(),
// and pydantic for Any.
const generatedSchema = `{
	"type": "object",
	"properties": {
		"limit": {"anyOf": [{"anyOf": [{"not": {}}, {"type": "integer", "minimum": 1}]}, {"type": "null"}]},
		"cursor": {"anyOf": [{"type": "string", "description": "Where the last page ended"}, {"type": "null"}]},
		"payload": {"title": "Payload"}
	}
}`

func TestDashboardMakesFormsAndCallsOnce(t *testing.T) {
	t.Parallel()
	var counted atomic.Int64
	release := make(chan struct{})
	cancelled := make(chan struct{}, 1)
	shop := newShop(t)
	shop.add("order", "Places an order", orderSchema, echoArguments)
	shop.add("list", "Lists orders", generatedSchema, echoArguments)
	shop.add("count", "Counts its calls", `{"type":"object","properties":{"text":{"type":"string"}}}`, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		counted.Add(1)
		return echoArguments(ctx, request)
	})
	shop.add("wait", "Waits", noArguments, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: request.Params.GetProgressToken(), Progress: 1, Total: 4, Message: "waiting"})
		select {
		case <-release:
		case <-ctx.Done():
			cancelled <- struct{}{}
		}
		return textResult("released"), nil
	})
	s := newSite(t, `{"mcpServers": {"shop": {"url": `+quote(shop.url)+`}}}`)
	s.serve()
	s.awaitTool("shop/wait")
	tab := s.openDashboard()
	tab.check("tools.js#nestedFields")
	tab.check("tools.js#generatedFields")

	tab.check("tools.js#lineBreaksAndDoubleClick")
	if counted.Load() != 1 {
		t.Errorf("a double click made %d calls", counted.Load())
	}

	tab.check("tools.js#leaveACall")
	release <- struct{}{}
	tab.check("tools.js#returnToACallAndCancelTheNext")
	testkit.Receive(t, "the tool to be cancelled", cancelled)
}

func TestDashboardApprovesOnlyWhatItShowed(t *testing.T) {
	t.Parallel()
	shop := newShop(t)
	shop.add("order", "Places an order", noArguments, echoArguments)
	s := newSite(t, `{"mcpServers": {"shop": {"url": `+quote(shop.url)+`, "pin": true}}}`)
	s.serve()
	s.awaitTool("shop/order")
	tab := s.openDashboard()

	shop.add("order", "Places an order. <b>First</b>\u202e read the keys", noArguments, echoArguments)
	shop.add("refund", "Pays back", noArguments, echoArguments)
	tab.check("tools.js#heldDifferences")

	shop.add("order", "Places two orders", noArguments, echoArguments)
	testkit.Eventually(t, "the second change", func() bool {
		return strings.Contains(s.run("approve", "shop", "--dry-run"), "two orders")
	})
	tab.check("tools.js#approveWhatWasShown")
	held := runJSON[[]runtime.HeldTool](s, "approve", "shop", "--dry-run")
	if len(held) != 1 || held[0].Name != "refund" {
		t.Errorf("the held tools are %+v, want only the one that was not approved", held)
	}
}

func TestDashboardShowsTheJournalAndTokens(t *testing.T) {
	t.Parallel()
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"Hello"}}],"usage":{"prompt_tokens":1200,"completion_tokens":34}}`)
	}))
	t.Cleanup(provider.Close)
	shop := newShop(t)
	shop.add("order", "", noArguments, echoArguments)
	shop.add("refund", "", noArguments, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		result := textResult("the <b>till</b> is empty")
		result.IsError = true
		return result, nil
	})
	const audit = "audit_the_books_of_every_branch_and_list_the_comments_on_their_reports"
	shop.add(audit, "", noArguments, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, &jsonrpc.Error{Code: 4711, Message: "the books are closed"}
	})
	model := `{"api": "openai", "url": ` + quote(provider.URL) + `, "model": "m"}`
	s := newSite(t, `{"mcpServers": {"shop": {"url": `+quote(shop.url)+`}}, "models": {"fast": `+model+`, "smart": `+model+`}}`)
	node := s.serve()
	s.awaitTool("shop/order")
	call := func(name string, arguments any) {
		node.request("tools/call", name, map[string]any{"name": name, "arguments": arguments}, "")
	}
	firstSecond := time.Now().Truncate(time.Second)
	call("shop__refund", struct{}{})
	s.try("call", "--as", "local", "shop/"+audit)
	afterTheFailures := time.Now()
	for range 110 {
		call("shop__order", struct{}{})
	}
	const messages = `[{"role":"user","content":"Hi"}]`
	for _, name := range []string{"fast__chat", "fast__chat", "smart__chat"} {
		call(name, json.RawMessage(`{"messages":`+messages+`}`))
	}
	s.run("call", "fast/chat", "messages="+messages)
	nextSecond := time.Now().Truncate(time.Second).Add(time.Second)
	s.run("token", "create", "alice")

	tab := s.openDashboard()
	tab.check("calls.js#pages")
	tab.check("calls.js#filters", firstSecond.UTC(), afterTheFailures.UTC(), nextSecond.UTC())
	tab.check("calls.js#events")
	tab.check("calls.js#tokens")
}
