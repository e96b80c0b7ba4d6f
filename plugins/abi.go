package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/plugins/internal/extism"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxManifestValues bounds the values in a manifest, each of which can take 50 times its size to decode.
	maxManifestValues = 1 << 21
	// maxDescribeFailure bounds what is quoted of a guest's reason for giving no manifest.
	maxDescribeFailure = 1024
	// maxResultDepth bounds the nesting of a result that the host reads. It is encoding/json's bound.
	maxResultDepth = 10_000
)

// The signatures of host functions and of guests' exports are made of these.
var (
	oneInt  = []api.ValueType{api.ValueTypeI32}
	twoInts = []api.ValueType{api.ValueTypeI32, api.ValueTypeI32}
)

// An abi is a calling convention between the host and a guest: [nativeABI], [jsABI] or [hyperMCPABI].
// Each runs under the same pool, limits and grants.
type abi interface {
	// name is the Kind that an [Inspection] reports.
	name() string

	// singleInstance says that the guests keep state in memory, so that a plugin has one instance,
	// which stays while idle unless the host runs short of memory.
	singleInstance() bool

	// link adds the ABI's host modules to a runtime. Their functions find the running
	// call with [invocationOf], and may panic with an error to end it.
	link(ctx context.Context, runtime wazero.Runtime) error

	// newDriver returns the driver for an instance that is about to start.
	newDriver(inst *instance) driver

	// impliedNeeds returns what a module needs if it imports the function.
	impliedNeeds(moduleName, function string) Needs
}

// A driver is the host's side of an ABI for one instance, and serves one invocation at a time.
//
// An error that is itself a [*tool.Error] or [*tool.RPCError] leaves the instance fit for use.
// Any other is a crash, so return those of [api.Function] as they are.
type driver interface {
	// start runs once, after the module has been instantiated and its _initialize has run.
	start(ctx context.Context, module api.Module) error

	// describe asks the guest what it offers and needs.
	describe(ctx context.Context) (*manifest, error)

	// call serves a call. Its writes to the state are committed if the result is not IsError.
	call(ctx context.Context, call *tool.Call) (tool.Result, error)
}

// detectABI tells modules apart by their exports. It returns nil for an MCP server.
func detectABI(module wazero.CompiledModule) (abi, error) {
	exports := module.ExportedFunctions()
	call := exports["call"]
	if call != nil && slices.Equal(call.ParamTypes(), twoInts) && slices.Equal(call.ResultTypes(), oneInt) {
		return nativeABI{}, checkNativeModule(module)
	}
	if quickjs.IsEngine(exports) {
		return jsABI{}, nil
	}
	if version := extism.Version(exports); version > 0 {
		return hyperMCPABI{version}, nil
	}
	if exports["_start"] != nil {
		return nil, nil
	}
	return nil, errors.New("the module is not a plugin: it exports neither call(op, len) of the native ABI, " +
		"nor the functions of a hyper-mcp plugin, nor _start of a WASI MCP server")
}

// abiError is the error of a guest that breaks the rules of its ABI. The format continues "the plugin".
func abiError(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.Protocol, tool.Unknown, "the plugin "+format, args...)
}

// A manifest is a guest's description of itself, in the ABI's JSON form.
type manifest struct {
	Tools        []json.RawMessage `json:"tools"`
	Prompts      []json.RawMessage `json:"prompts"`
	Resources    []json.RawMessage `json:"resources"`
	Templates    []json.RawMessage `json:"resourceTemplates"`
	Completes    bool              `json:"completes"`
	Instructions string            `json:"instructions"`
	Needs        Needs             `json:"needs"`
}

func parseManifest(data []byte) (*manifest, error) {
	if bytes.Count(data, []byte(",")) > maxManifestValues {
		return nil, tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin's manifest has more than %d commas", maxManifestValues)
	}
	var parsed manifest
	if err := json.Unmarshal(data, &parsed); err != nil {
		return nil, abiError("gave a bad manifest: %w", err)
	}
	return &parsed, nil
}

// catalogue leaves out the definitions that have no name, and says so in the notes.
func (m *manifest) catalogue() *tool.Catalogue {
	catalogue := &tool.Catalogue{Instructions: m.Instructions, Completes: m.Completes}
	namedItems := func(what, nameKey string, definitions []json.RawMessage) []tool.Item {
		var items []tool.Item
		for _, definition := range definitions {
			if name := definitionName(definition, nameKey); name != "" {
				items = append(items, tool.Item{Name: name, JSON: definition})
			}
		}
		if nameless := len(definitions) - len(items); nameless > 0 {
			note := fmt.Sprintf("%d of the module's %s have no %s, and are withheld", nameless, what, nameKey)
			catalogue.Notes = append(catalogue.Notes, note)
		}
		return items
	}
	catalogue.Tools = namedItems("tools", "name", m.Tools)
	catalogue.Prompts = namedItems("prompts", "name", m.Prompts)
	catalogue.Resources = namedItems("resources", "uri", m.Resources)
	catalogue.Templates = namedItems("resource templates", "uriTemplate", m.Templates)
	return catalogue
}

// definitionName returns the string under nameKey, as valid UTF-8, or "" if there is none.
func definitionName(definition json.RawMessage, nameKey string) string {
	var name string
	if err := json.Unmarshal(rawjson.Get(definition, nameKey), &name); err != nil {
		return ""
	}
	return name
}

// guestResult wraps a whole MCP result that a guest wrote. It parses only one that might not be
// a plain success. The rest are validated where they are spliced into an envelope.
func guestResult(output []byte) (tool.Result, error) {
	trimmed := bytes.TrimSpace(output)
	if !bytes.HasPrefix(trimmed, []byte("{")) || !bytes.HasSuffix(trimmed, []byte("}")) {
		return tool.Result{}, abiError("gave a result that is not a JSON object")
	}
	if !bytes.Contains(output, []byte(`"isError"`)) && !bytes.Contains(output, []byte(`"resultType"`)) {
		return tool.Result{JSON: output}, nil
	}
	result, err := rawjson.Result(output, maxResultDepth)
	if err != nil {
		return tool.Result{}, abiError("gave a bad result: %w", err)
	}
	// The result is valid JSON, so this pass cannot fail.
	_ = rawjson.Members(output, maxResultDepth, func(key string, value []byte) {
		if err == nil {
			err = checkResultMember(key, value)
		}
	})
	if err != nil {
		return tool.Result{}, err
	}
	return result, nil
}

// checkResultMember refuses what [rawjson.Result] lets a server get away with, and any result
// that is not final: a guest asks its questions by host calls, and starts no tasks.
func checkResultMember(key string, value []byte) error {
	if string(value) == "null" {
		return nil
	}
	switch key {
	case "isError":
		if string(value) != "true" && string(value) != "false" {
			return abiError("gave a bad result: its isError is not a boolean")
		}
	case "resultType":
		resultType, isString := rawjson.String(value)
		if !isString {
			return abiError("gave a bad result: its resultType is not a string")
		}
		if resultType != "" && resultType != "complete" {
			return abiError("gave a result of the type %.40q", resultType)
		}
	}
	return nil
}

// failedResult returns a tool's own failure, which always has some text.
func failedResult(text string) tool.Result {
	if text == "" {
		text = "the tool failed, and gave no reason"
	}
	return tool.Failure(text)
}

// failedRequest is the failure of a prompt, a resource or a completion, whose results cannot hold one.
func failedRequest(reason string) *tool.RPCError {
	return &tool.RPCError{Code: tool.RPCInternal, Message: "the plugin failed: " + reason}
}

func resultTooLarge(limit tool.Size) *tool.Error {
	return tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin's result is larger than %s (limits.message)", limit)
}
