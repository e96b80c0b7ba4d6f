package dispatch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/tool"
)

// fixed is a source with one catalogue.
type fixed struct {
	catalogue *tool.Catalogue
	handler   tool.Handler
}

func (s fixed) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	publish(s.catalogue)
	<-ctx.Done()
	return nil
}

func (s fixed) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return s.handler(ctx, call)
}

// offering returns a catalogue of tools, and of resources or templates for the names with a colon.
func offering(names ...string) *tool.Catalogue {
	c := &tool.Catalogue{}
	for _, name := range names {
		kind := tool.Tools
		if strings.Contains(name, "{") {
			kind = tool.Templates
		} else if strings.Contains(name, ":") {
			kind = tool.Resources
		}
		*c.List(kind) = append(*c.List(kind), tool.Item{Name: name, JSON: fmt.Appendf(nil, `{"name":%q,"inputSchema":{"type":"object"}}`, name)})
	}
	return c
}

// whereabouts answers with where the call arrived.
func whereabouts(_ context.Context, call *tool.Call) (tool.Result, error) {
	return tool.Text(call.Route.Node + " " + call.Route.Source + " " + call.Name), nil
}

func newDispatcher(t *testing.T) *Dispatcher {
	d := New(Config{Node: "here"})
	t.Cleanup(d.Close)
	return d
}

func addLocal(t *testing.T, d *Dispatcher, name string, settings tool.Settings, c *tool.Catalogue, handler tool.Handler) {
	t.Helper()
	pending, err := d.Add(Local{Name: name, Settings: settings, Source: fixed{c, handler}})
	if err == nil {
		err = pending.Await(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func remote(node, source string, settings tool.Settings, c *tool.Catalogue, handler tool.Handler) Remote {
	return Remote{Offer: Offer{Node: node, Source: source, Settings: settings, Catalogue: c, Ready: true}, Hops: 1, Trusted: true, Handler: handler}
}

var program = tool.Caller{Identity: tool.Program}

func toolCall(name string) *tool.Call {
	return &tool.Call{Method: tool.CallTool, Name: name, Caller: program}
}

// outcome makes a call, and returns its text or its error's.
func outcome(t *testing.T, d *Dispatcher, call *tool.Call) string {
	result, err := d.Call(t.Context(), call)
	if err != nil {
		return err.Error()
	}
	return result.Text()
}

func wantOutcome(t *testing.T, d *Dispatcher, call *tool.Call, want string) {
	t.Helper()
	name := call.Name
	if got := outcome(t, d, call); !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func wantNames(t *testing.T, d *Dispatcher, kind tool.Kind, want ...string) {
	t.Helper()
	var got []string
	for _, l := range d.List(&program, kind) {
		got = append(got, l.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the names %q, want %q", got, want)
	}
}
