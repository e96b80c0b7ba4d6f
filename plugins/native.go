package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/tool"
)

// The native ABI, as docs/plugin-abi.md specifies it.
const nativeImports = "meshlite_v1"

const (
	opDescribe = iota
	opTool
	opRequest
)

const (
	statusText = iota
	statusStructured
	statusResult
	statusFailure
	statusError
)

// native is the kind of guest that meshlite's own kits make.
type native struct{}

func (native) name() string { return "native" }

func (native) single() bool { return false }

func (native) newGuest(in *instance) guest { return &nativeGuest{instance: in} }

func (native) implied(module, function string) Needs {
	if module != nativeImports {
		return Needs{}
	}
	return hostCalls[function].implies
}

func checkNative(module wazero.CompiledModule) error {
	for _, function := range module.ImportedFunctions() {
		if from, _, _ := function.Import(); strings.HasPrefix(from, "meshlite_") && from != nativeImports {
			return fmt.Errorf("the module is built for the ABI %s, and this meshlite has %s", from, nativeImports)
		}
	}
	exports := module.ExportedFunctions()
	switch {
	case len(module.ExportedMemories()) == 0:
		return errors.New("the module does not export its memory")
	case exports["_start"] != nil && exports["_initialize"] == nil:
		return errors.New("the module is built as a command: build it as a library " +
			"(with Go, -buildmode=c-shared; with clang, -mexec-model=reactor)")
	default:
		return nil
	}
}

func (native) link(ctx context.Context, runtime wazero.Runtime) error {
	imports := runtime.NewHostModuleBuilder(nativeImports)
	export := func(name string, params, results []api.ValueType, do func(*nativeGuest, api.Memory, []uint64)) {
		imports.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(func(ctx context.Context, module api.Module, stack []uint64) {
			s := sessionOf(ctx)
			s.checkpoint()
			do(s.instance.guest.(*nativeGuest), module.Memory(), stack)
		}), params, results).Export(name)
	}
	export("read", oneInt, nil, (*nativeGuest).read)
	export("write", twoInts, nil, (*nativeGuest).write)
	for name, call := range hostCalls {
		export(name, twoInts, oneInt, func(g *nativeGuest, memory api.Memory, stack []uint64) {
			stack[0] = api.EncodeI32(g.serve(call, view(memory, stack[0], stack[1])))
		})
	}
	_, err := imports.Instantiate(ctx)
	return err
}

type nativeGuest struct {
	instance *instance
	function api.Function
	stack    [2]uint64

	// The pending message is head and then tail, so that arguments are copied only once.
	head, tail []byte
	scratch    message
	output     []byte
}

func (g *nativeGuest) start(_ context.Context, module api.Module) error {
	g.function = module.ExportedFunction("call")
	return nil
}

func (g *nativeGuest) describe(ctx context.Context) (*manifest, error) {
	status, output, err := g.invoke(ctx, opDescribe, nil, nil)
	if err != nil {
		return nil, err
	}
	if status != statusResult {
		return nil, abuse("did not describe itself (status %d): %s", status, g.instance.plugin.redactor.Excerpt(string(output), 1024))
	}
	return parseManifest(output)
}

func (g *nativeGuest) call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	op, head, body := uint64(opTool), g.scratch[:0], []byte(call.Arguments)
	if call.Method != tool.CallTool {
		op, head, body = opRequest, head.text(string(call.Method)), otherParams(call)
	} else if len(body) == 0 {
		body = []byte("{}")
	}
	g.scratch = head.text(call.Name).prefix(len(body))
	status, output, err := g.invoke(ctx, op, g.scratch, body)
	if err != nil {
		return tool.Result{}, err
	}
	result, err := g.interpret(status, output)
	if op == opRequest && err == nil && (status != statusResult || result.IsError) {
		return tool.Result{}, &tool.RPCError{Code: tool.RPCInternal, Message: "the plugin failed: " + result.Text()}
	}
	return result, err
}

// otherParams joins a call's arguments and the members that have no field of their own.
func otherParams(call *tool.Call) []byte {
	params := map[string]json.RawMessage{}
	_ = json.Unmarshal(call.Rest, &params) // nil stays empty
	if call.Arguments != nil {
		params["arguments"] = call.Arguments
	}
	joined, _ := json.Marshal(params) // the guest reports bad arguments as a missing object
	return joined
}

func (g *nativeGuest) invoke(ctx context.Context, op uint64, head, tail []byte) (status uint32, output []byte, err error) {
	g.head, g.tail, g.output = head, tail, nil
	g.stack = [2]uint64{op, uint64(len(head) + len(tail))}
	err = g.function.CallWithStack(ctx, g.stack[:])
	output, g.head, g.tail, g.output = g.output, nil, nil, nil
	return uint32(g.stack[0]), output, err
}

// interpret builds the MCP result, which is several times faster here than in a guest.
func (g *nativeGuest) interpret(status uint32, output []byte) (tool.Result, error) {
	switch status {
	case statusText:
		return tool.Text(string(output)), nil
	case statusStructured:
		if !json.Valid(output) {
			return tool.Result{}, abuse("gave a structured value that is not JSON")
		}
		return tool.Structured(output), nil
	case statusResult:
		return rawResult(output)
	case statusFailure:
		return failedResult(string(output)), nil
	case statusError:
		return g.passedOn(output)
	default:
		return tool.Result{}, abuse("returned the unknown status %d", status)
	}
}

func failedResult(text string) tool.Result {
	if text == "" {
		text = "the tool failed, and gave no reason"
	}
	return tool.Failure(text)
}

// passedOn never says not_run, whatever the guest claims: the tool did run.
func (g *nativeGuest) passedOn(output message) (tool.Result, error) {
	code, text := tool.Code(output.nextText()), output.nextText()
	switch code {
	case tool.Denied, tool.Conflict, tool.TooLarge, tool.Overloaded, tool.Unavailable, tool.Timeout:
		if text != "" {
			return tool.Result{}, tool.Errorf(code, tool.Unknown, "%s", g.instance.plugin.redactor.Excerpt(text, 4096))
		}
	default:
	}
	return failedResult(text), nil
}

// rawResult wraps a guest's whole MCP result. It parses only one that might not be a plain
// success; the rest are validated where they are spliced into an envelope.
func rawResult(output []byte) (tool.Result, error) {
	if trimmed := bytes.TrimSpace(output); !bytes.HasPrefix(trimmed, []byte("{")) || !bytes.HasSuffix(trimmed, []byte("}")) {
		return tool.Result{}, abuse("gave a result that is not a JSON object")
	}
	if !bytes.Contains(output, []byte(`"isError"`)) && !bytes.Contains(output, []byte(`"resultType"`)) {
		return tool.Result{JSON: output}, nil
	}
	var flags struct {
		IsError bool   `json:"isError"`
		Type    string `json:"resultType"`
	}
	if err := json.Unmarshal(output, &flags); err != nil {
		return tool.Result{}, abuse("gave a bad result: %w", err)
	}
	if flags.Type != "" && flags.Type != "complete" {
		return tool.Result{}, abuse("gave a result of the type %.40q", flags.Type)
	}
	return tool.Result{JSON: output, IsError: flags.IsError}, nil
}

func (g *nativeGuest) read(memory api.Memory, stack []uint64) {
	to := view(memory, stack[0], uint64(len(g.head)+len(g.tail)))
	copy(to[copy(to, g.head):], g.tail)
}

func (g *nativeGuest) write(memory api.Memory, stack []uint64) {
	output := view(memory, stack[0], stack[1])
	if limit := g.instance.plugin.host.limits.Message; tool.Size(len(output)) > limit {
		panic(tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin's result is larger than %s (limits.message)", limit))
	}
	g.output = append(g.output[:0], output...)
}

// serve makes a host call's reply or failure the pending message, and returns its signed length.
func (g *nativeGuest) serve(call hostCall, request message) int32 {
	s := g.instance.session
	var reply message
	var err error
	if limit := s.plugin.host.limits.Message; tool.Size(len(request)) > limit {
		err = tool.Errorf(tool.TooLarge, tool.NotRun, "the request is larger than %s (limits.message)", limit)
	} else {
		reply, err = call.serve(s, request)
	}
	s.checkpoint()
	if g.head, g.tail = reply, nil; err == nil {
		return int32(len(reply))
	}
	failure := s.plugin.refusal(err)
	g.head = message{}.text(string(failure.Code)).text(failure.Message).text(string(failure.Outcome))
	return -int32(len(g.head))
}

// view returns a range of the guest's memory, which is valid until the guest runs again.
func view(memory api.Memory, offset, size uint64) []byte {
	data, ok := memory.Read(uint32(offset), uint32(size))
	if !ok {
		panic(abuse("passed the host a range outside its memory"))
	}
	return data
}
