package plugins_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/tool"
)

func TestEachStatusGivesItsResult(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	for _, c := range []struct {
		module  tinyModule
		want    string
		isError bool
	}{
		{replying(0, `a "b"`), `{"content":[{"type":"text","text":"a \"b\""}]}`, false},
		{replying(1, `{"n":1234567890123456789}`), string(tool.Structured([]byte(`{"n":1234567890123456789}`)).JSON), false},
		{replying(2, `{"z":1, "content":[{"type":"made-up"}]}`), `{"z":1, "content":[{"type":"made-up"}]}`, false},
		{replying(2, `{"content":[],"isError":true}`), `{"content":[],"isError":true}`, true},
		{replying(2, `{"structuredContent":{"isError":true}}`), `{"structuredContent":{"isError":true}}`, false},
		{replying(2, `{"isError":null,"resultType":"complete"}`), `{"isError":null,"resultType":"complete"}`, false},
		{replying(3, "no tea"), string(tool.Failure("no tea").JSON), true},
		{replying(3, ""), string(tool.Failure("the tool failed, and gave no reason").JSON), true},
		{replying(4, "\x09\x00\x00\x00not_found\x01\x00\x00\x00x"), string(tool.Failure("x").JSON), true},
	} {
		result, err := start(t, host, plugins.Spec{Module: c.module.bytes()}).try()
		if err != nil || string(result.JSON) != c.want || result.IsError != c.isError {
			t.Errorf("%q gave %s (isError %t), %v; want %s", c.module.data, result.JSON, result.IsError, err, c.want)
		}
	}
}

func TestBreakingTheABIFailsTheCall(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	hostCall := func(name, request string) tinyModule {
		return tinyModule{imports: [2]string{"meshlite_v1", name}, data: request, tool: slices.Concat(i32Const(dataOffset), i32Const(len(request)), callImport)}
	}
	for says, module := range map[string]tinyModule{
		"unknown status 9":           replying(9, ""),
		"not JSON":                   replying(1, `1,"x":2`),
		"not a JSON object":          replying(2, ""),
		"bad result":                 replying(2, `{"isError":}`),
		"isError is not a boolean":   replying(2, `{"isError":"true"}`),
		"resultType is not a string": replying(2, `{"resultType":1}`),
		`of the type "made-up"`:      replying(2, `{"resultType":"made-up"}`),
		"input_required":             replying(2, `{"resultType":"input_required"}`),
		"malformed":                  replying(4, "\xff\xff\xff\xff"),
		"a malformed message":        hostCall("config", "\x09\x00\x00\x00short"),
		"not 8 bytes":                hostCall("progress", "\x01\x00\x00\x00x"),
		"outside its memory":         {tool: slices.Concat(i32Const(65530), i32Const(100), callWrite, i32Const(0))},
		"a range outside its ":       {tool: slices.Concat(i32Const(-1), i32Const(-1), callImport)},
	} {
		t.Run(says, func(t *testing.T) {
			_, err := start(t, host, plugins.Spec{Module: module.bytes()}).try()
			wantCode(t, err, tool.Protocol, says)
		})
	}
}

func TestAGuestCanRequireOnlyWhatTheHostHas(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	// The tool's status is what the host call returned: zero, or for a failure a negative number.
	require := func(feature string) error {
		request := string(binary.LittleEndian.AppendUint32(nil, uint32(len(feature)))) + feature
		module := tinyModule{
			imports: [2]string{"meshlite_v1", "require"},
			data:    request,
			tool:    slices.Concat(i32Const(dataOffset), i32Const(len(request)), callImport),
		}
		_, err := start(t, host, plugins.Spec{Module: module.bytes()}).try()
		return err
	}
	for _, feature := range []string{"runs", "keys", "http_options"} {
		must(t, require(feature))
	}
	wantCode(t, require("threads"), tool.Protocol, "unknown status")
}

func TestAGuestCannotClaimThatItDidNotRun(t *testing.T) {
	t.Parallel()
	module := replying(4, "\x0b\x00\x00\x00unavailable\x04\x00\x00\x00busy\x07\x00\x00\x00not_run")
	_, err := start(t, newHost(t, plugins.Options{}), plugins.Spec{Module: module.bytes()}).try()
	wantCode(t, err, tool.Unavailable, "busy", string(tool.Unknown))
}

func TestAGuestCannotGrowTheTableOfDescriptors(t *testing.T) {
	t.Parallel()
	module := tinyModule{imports: [2]string{"wasi_snapshot_preview1", "fd_renumber"}, tool: slices.Concat(i32Const(99), i32Const(1<<20), callImport)}
	_, err := start(t, newHost(t, plugins.Options{}), plugins.Spec{Module: module.bytes()}).try()
	wantCode(t, err, tool.Protocol, "status 58") // the errno for "not supported"
}

func TestPromptsAndResourcesReachTheGuest(t *testing.T) {
	t.Parallel()
	probe := start(t, newHost(t, plugins.Options{}), plugins.Spec{Config: map[string]string{"colour": "teal"}})
	if c := probe.Catalogue(); len(c.Prompts) != 1 || c.Resources[0].Name != "probe://colour" || c.Instructions != "Probe the host." {
		t.Errorf("the catalogue is %+v", c)
	}
	prompt, err := probe.Call(t.Context(), &tool.Call{Method: tool.GetPrompt, Name: "greet", Arguments: []byte(`{"name":"Ada"}`)})
	must(t, err)
	wantWords(t, string(prompt.JSON), `"text":"Greet Ada"`)

	resource, err := probe.Call(t.Context(), &tool.Call{Method: tool.ReadResource, Name: "probe://colour"})
	must(t, err)
	wantWords(t, string(resource.JSON), `"text":"teal"`)

	_, err = probe.Call(t.Context(), &tool.Call{Method: tool.GetPrompt, Name: "other"})
	if _, ok := errors.AsType[*tool.RPCError](err); !ok {
		t.Errorf("an unknown prompt gave %v", err)
	}
}

// This test is not parallel, since it counts the allocations of the whole process.
func TestARawCallAllocatesLittle(t *testing.T) {
	probe := start(t, newHost(t, plugins.Options{}), plugins.Spec{})
	call := &tool.Call{Method: tool.CallTool, Name: "echo", Arguments: []byte(`{"content":[ ],"n":1e400}`)}
	allocations := testing.AllocsPerRun(200, func() {
		if result, err := probe.Call(t.Context(), call); err != nil || string(result.JSON) != string(call.Arguments) {
			t.Fatalf("got %s, %v", result.JSON, err)
		}
	})
	if allocations > 3 { // the invocation, its context and the result
		t.Errorf("a call makes %v allocations", allocations)
	}
}

func TestAWholeResultThatFailsHoldsNoSecret(t *testing.T) {
	t.Parallel()
	module := replying(2, `{"content":[{"type":"text","text":"bad key hunter2-hunter2"}],"isError":true}`)
	spec := plugins.Spec{Module: module.bytes(), Secrets: map[string]plugins.Secret{"key": {Value: "hunter2-hunter2"}}}
	plugin := start(t, newHost(t, plugins.Options{}), spec)
	if result, err := plugin.try(); err != nil || !result.IsError || result.Text() != "bad key [redacted]" {
		t.Errorf("a tool gave %s, %v", result.JSON, err)
	}
	_, err := plugin.Call(t.Context(), &tool.Call{Method: tool.GetPrompt, Name: "greet"})
	wantWords(t, fmt.Sprint(err), "bad key [redacted]")
}

func TestAManifestOfCountlessValuesIsRefused(t *testing.T) {
	t.Parallel()
	module := tinyModule{pages: 80, manifest: `{"tools":[` + strings.Repeat("0,", 1<<21+1) + `0]}`}
	_, err := tryStart(t, newHost(t, plugins.Options{}), plugins.Spec{Module: module.bytes()})
	wantCode(t, err, tool.TooLarge, "manifest")
}

func TestAGuestsGoroutinesEachGetTheirOwnReply(t *testing.T) {
	t.Parallel()
	// Making room for replies this large starts collections, which switch goroutines.
	config := map[string]string{"a": strings.Repeat("a", 256<<10), "b": strings.Repeat("b", 256<<10)}
	start(t, newHost(t, plugins.Options{}), plugins.Spec{Config: config}).run("config-concurrently|a|b")
}

func TestARequestReachesTheGuestAsSpecified(t *testing.T) {
	t.Parallel()
	// The module gives its input as the text of a failure.
	inputSize := []byte{0x20, 1}
	module := tinyModule{importsRead: true, tool: slices.Concat(i32Const(dataOffset), callImport, i32Const(dataOffset), inputSize, callWrite, i32Const(3))}
	plugin := start(t, newHost(t, plugins.Options{}), plugins.Spec{Module: module.bytes()})
	for want, call := range map[string]tool.Call{
		`{"argument":1,"ref":{"name":"a","type":"ref/prompt"}}`: {Method: tool.Complete, Ref: tool.Prompts, Name: "a", Rest: []byte(`{"argument":1}`)},
		`{"ref":{"type":"ref/resource","uri":"a"}}`:             {Method: tool.Complete, Ref: tool.Templates, Name: "a"},
		`{"arguments":{"n":1}}`:                                 {Method: tool.GetPrompt, Name: "a", Arguments: []byte(`{"n":1}`), Rest: []byte("null")},
		"are not a JSON object":                                 {Method: tool.GetPrompt, Name: "a", Arguments: []byte(`{`)},
		"does not serve resources/subscribe":                    {Method: tool.Subscribe, Name: "a"},
	} {
		_, err := plugin.Call(t.Context(), &call)
		wantWords(t, fmt.Sprint(err), want)
	}
}

func TestARequestCannotEndAsAToolDoes(t *testing.T) {
	t.Parallel()
	plugin := start(t, newHost(t, plugins.Options{}), plugins.Spec{Module: replying(0, "text").bytes()})
	_, err := plugin.Call(t.Context(), &tool.Call{Method: tool.GetPrompt, Name: "a"})
	wantCode(t, err, tool.Protocol, "only for tools")
}

// A recordingState takes any write, and notes how its transaction ended.
type recordingState struct {
	plugins.Transaction
	ended string
}

func (s *recordingState) Begin(context.Context) (plugins.Transaction, error) { return s, nil }
func (s *recordingState) Put(context.Context, string, []byte) error          { return nil }
func (s *recordingState) Commit(context.Context) error                       { return s.end("commit") }
func (s *recordingState) Rollback(context.Context) error                     { return s.end("rollback") }

func (s *recordingState) end(how string) error {
	s.ended = how
	return nil
}

func TestAResultThatIsNotJSONKeepsNoWrites(t *testing.T) {
	t.Parallel()
	const put = "\x01\x00\x00\x00k"
	host := newHost(t, plugins.Options{})
	for result, want := range map[string]string{`{"content":[]}`: "commit", `{"content":[}`: "rollback"} {
		module := tinyModule{imports: [2]string{"meshlite_v1", "state_put"}, data: put + result, tool: slices.Concat(
			i32Const(dataOffset), i32Const(len(put)), callImport, drop, i32Const(dataOffset+len(put)), i32Const(len(result)), callWrite, i32Const(2))}
		var state recordingState
		_, err := start(t, host, plugins.Spec{Module: module.bytes(), State: &state, Allow: plugins.Allow{State: true}}).try()
		refused := tool.CodeOf(err) == tool.Protocol
		if state.ended != want || refused != (want == "rollback") {
			t.Errorf("%s ended with a %s and %v", result, state.ended, err)
		}
	}
}
