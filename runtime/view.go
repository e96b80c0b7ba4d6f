package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// maxDigests bounds the digests that are remembered between two changes.
const maxDigests = 4096

// A fullView shows an MCP client everything that it may use.
type fullView struct {
	*dispatch.Dispatcher

	// Digests are cached until the next change closes validUntil. Every listening client wants
	// them after each change, and most want the same ones.
	mu         sync.Mutex
	validUntil <-chan struct{}
	digests    map[digestKey]uint64
}

type digestKey struct {
	identity tool.Identity
	groups   string
	kind     tool.Kind
}

func newFullView(d *dispatch.Dispatcher) *fullView { return &fullView{Dispatcher: d} }

// Definitions returns one of the caller's lists.
func (v *fullView) Definitions(caller *tool.Caller, kind tool.Kind) []json.RawMessage {
	return v.definitionsOf(caller, v.List(caller, kind), dispatch.ShowsViews(caller))
}

// definitionsOf returns the list that has these listings. Only a host that shows views gets the
// tools that are meant for them, since any other would offer those to its model.
func (v *fullView) definitionsOf(caller *tool.Caller, listings []*dispatch.Listing, showsViews bool) []json.RawMessage {
	definitions := make([]json.RawMessage, 0, len(listings))
	for _, listing := range listings {
		if showsViews || !listing.HiddenFromModel() {
			definitions = append(definitions, listing.ClientJSON())
		}
	}
	if showsViews {
		definitions = append(definitions, v.OwnNameDefinitions(caller, listings)...)
	}
	return definitions
}

// Tool returns the definition of one of the caller's tools, or nil.
func (v *fullView) Tool(caller *tool.Caller, name string) json.RawMessage {
	if listing := v.Find(caller, tool.Tools, name); listing != nil {
		return listing.JSON()
	}
	if listing := v.FindByOwnName(caller, name); listing != nil {
		return listing.JSON()
	}
	return nil
}

// Digest returns a number that changes when one of the caller's lists does.
func (v *fullView) Digest(caller *tool.Caller, kind tool.Kind) uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	if changed := v.Changed(); changed != v.validUntil || len(v.digests) >= maxDigests {
		v.validUntil = changed
		v.digests = map[digestKey]uint64{}
	}
	key := digestKey{caller.Identity, strings.Join(caller.Groups, "\x00"), kind}
	if _, known := v.digests[key]; !known {
		v.digests[key] = v.Dispatcher.Digest(caller, kind)
	}
	return v.digests[key]
}

// searchToolDefinitions are what a client sees of a large mesh, beside the pinned tools.
var searchToolDefinitions = map[string]string{
	"find_tools": `{"name":"find_tools","description":"Search the available tools by what you want to do. Returns the best matches; read one's arguments with describe_tool, then run it with call_tool.",` +
		`"inputSchema":{"type":"object","properties":{"query":{"type":"string","description":"What the tool should do, in a few plain words"},` +
		`"limit":{"type":"integer","minimum":1,"maximum":50,"description":"How many to return; 10 by default"}},"required":["query"]},"annotations":{"readOnlyHint":true}}`,
	"describe_tool": `{"name":"describe_tool","description":"Return a tool's whole definition, with the schema of its arguments.",` +
		`"inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"A name from find_tools"}},"required":["name"]},"annotations":{"readOnlyHint":true}}`,
	"call_tool": `{"name":"call_tool","description":"Run a tool that find_tools found, and return its result.",` +
		`"inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"A name from find_tools"},` +
		`"arguments":{"type":"object","description":"The tool's arguments, as describe_tool gives them"}},"required":["name"]}}`,
}

// A searchView shows an MCP client three tools that find, describe and call the others.
// Prompts and resources stay as they are.
type searchView struct {
	*fullView
	node *Node
}

func (n *Node) newSearchView(full *fullView) searchView {
	n.search.pinned.Store(&n.cfg.Pinned)
	return searchView{full, n}
}

func (v searchView) Definitions(caller *tool.Caller, kind tool.Kind) []json.RawMessage {
	if kind != tool.Tools {
		return v.fullView.Definitions(caller, kind)
	}
	return v.toolDefinitions(caller, dispatch.ShowsViews(caller))
}

func (v searchView) toolDefinitions(caller *tool.Caller, showsViews bool) []json.RawMessage {
	var definitions []json.RawMessage
	for _, definition := range sorted(searchToolDefinitions) {
		definitions = append(definitions, json.RawMessage(definition))
	}
	patterns := *v.node.search.pinned.Load()
	if len(patterns) == 0 {
		return definitions
	}
	pinned := slices.DeleteFunc(v.List(caller, tool.Tools), func(listing *dispatch.Listing) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return tool.Match(pattern, listing.Address) })
	})
	for _, definition := range v.definitionsOf(caller, pinned, showsViews) {
		if searchToolDefinitions[rawjson.GetString(definition, "name")] == "" {
			definitions = append(definitions, definition)
		}
	}
	return definitions
}

func (v searchView) Tool(caller *tool.Caller, name string) json.RawMessage {
	if definition, ok := searchToolDefinitions[name]; ok {
		return json.RawMessage(definition)
	}
	return v.fullView.Tool(caller, name)
}

func (v searchView) Digest(caller *tool.Caller, kind tool.Kind) uint64 {
	if kind != tool.Tools {
		return v.fullView.Digest(caller, kind)
	}
	sum := fnv.New64a()
	// A listening client is not known by its capabilities, so the digest covers the longer list.
	const showsViews = true
	for _, definition := range v.toolDefinitions(caller, showsViews) {
		sum.Write(definition)
	}
	return sum.Sum64()
}

func (searchView) Instructions(*tool.Caller) string {
	return "This server has more tools than it lists. Look for one with find_tools, read its arguments with describe_tool, and run it with call_tool."
}

func (v searchView) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v.serve(ctx, call, v.fullView.Call)
}

func (v searchView) CallAllRounds(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v.serve(ctx, call, v.fullView.CallAllRounds)
}

// serve serves the three search tools, and passes any other call to next.
func (v searchView) serve(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error) {
	if call.Method != tool.CallTool {
		return next(ctx, call)
	}
	switch call.Name {
	case "find_tools":
		return v.findTools(ctx, call), nil
	case "describe_tool":
		return v.describeTool(ctx, call), nil
	case "call_tool":
		return v.callTool(ctx, call, next)
	default:
		return next(ctx, call)
	}
}

func unknownTool(name string) tool.Result {
	return tool.Failure(fmt.Sprintf("there is no tool named %.200q; look for one with find_tools", name))
}

func (v searchView) describeTool(ctx context.Context, call *tool.Call) tool.Result {
	name := rawjson.GetString(call.Arguments, "name")
	v.AwaitListingFor(ctx, &call.Caller)
	definition := v.fullView.Tool(&call.Caller, name)
	if definition == nil || v.IsForViewsOnly(&call.Caller, name) {
		return unknownTool(name)
	}
	return tool.Structured(definition)
}

// callTool turns the call into one to the tool that it names, which then takes the usual path.
func (v searchView) callTool(ctx context.Context, call *tool.Call, next tool.Handler) (tool.Result, error) {
	name := rawjson.GetString(call.Arguments, "name")
	if v.IsForViewsOnly(&call.Caller, name) {
		return unknownTool(name), nil
	}
	call.Name = name
	call.Arguments = rawjson.Get(call.Arguments, "arguments")
	// Models often write an object as a string.
	if text, quoted := rawjson.String(call.Arguments); quoted {
		call.Arguments = json.RawMessage(strings.TrimSpace(text))
	}
	if len(call.Arguments) == 0 || string(call.Arguments) == "null" {
		call.Arguments = json.RawMessage("{}")
	}
	if call.Arguments[0] != '{' || rawjson.Valid(call.Arguments, v.node.limits.Nesting) != nil {
		return tool.Failure(`"arguments" must be a JSON object`), nil
	}
	result, err := next(ctx, call)
	if tool.CodeOf(err) == tool.NotFound && v.Find(&call.Caller, tool.Tools, name) == nil {
		return unknownTool(name), nil
	}
	return result, err
}

// These are the numbers that the definition of find_tools gives for its limit.
const (
	defaultSearchLimit = 10
	maxSearchLimit     = 50
)

// A foundTool is one match in the result of find_tools.
type foundTool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

func (v searchView) findTools(ctx context.Context, call *tool.Call) tool.Result {
	var in struct {
		Query string
		Limit int
	}
	if json.Unmarshal(call.Arguments, &in) != nil || strings.TrimSpace(in.Query) == "" {
		return tool.Failure(`find_tools needs a "query" in words, and takes a whole number as "limit"`)
	}
	limit := min(cmp.Or(max(in.Limit, 0), defaultSearchLimit), maxSearchLimit)
	found := []foundTool{}
	for listing := range v.node.findTools(ctx, &call.Caller, in.Query) {
		found = append(found, v.summarize(listing))
		if len(found) == limit {
			break
		}
	}
	encoded, _ := rawjson.Marshal(map[string][]foundTool{"tools": found}) // Strings always encode.
	return tool.Structured(encoded)
}

func (v searchView) summarize(listing *dispatch.Listing) foundTool {
	description := v.node.newTool(listing).Description
	if short := fmt.Sprintf("%.300s", description); short != description {
		description = short + "…"
	}
	return foundTool{listing.Name, description}
}
