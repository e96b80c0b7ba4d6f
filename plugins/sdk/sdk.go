// Package sdk is the kit for writing a meshlite plugin in Go. A tool is a typed function,
// registered while the package initializes:
//
//	type Greeting struct {
//		Name string `json:"name" jsonschema:"whom to greet"`
//	}
//
//	func init() {
//		sdk.Tool("hello", "Greet someone", func(c *sdk.Call, in Greeting) (string, error) {
//			return "Hello, " + in.Name, nil
//		})
//	}
//
//	func main() {}
//
// Build it with "meshlite plugin build", or with GOOS=wasip1 GOARCH=wasm and
// "go build -buildmode=c-shared". On any other platform, [Fake] runs the tools in a test.
//
// For an agent, mark a tool [Durable] so that it survives restarts, give each user a state with
// [KeyedBy], and let a model use the plugin's granted tools with [Loop].
package sdk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// A Result is a whole MCP result object, as JSON. A tool returns one to give content
// other than text or a structured value.
type Result []byte

// Image returns a result that holds one image.
func Image(data []byte, mimeType string) Result {
	return mustMarshal(object{"content": []object{{"type": "image", "data": data, "mimeType": mimeType}}})
}

// A Hint tells clients how a tool behaves or how to show it, as one of MCP's tool annotations. A few,
// such as [Durable], tell the node how to serve it.
type Hint struct {
	name  string
	value any
}

// Without hints, clients assume that a tool may destroy data and reach anywhere.
var (
	ReadOnly    = Hint{"readOnlyHint", true}     // it changes nothing
	Idempotent  = Hint{"idempotentHint", true}   // repeating it changes nothing more
	Destructive = Hint{"destructiveHint", true}  // it may delete or overwrite
	Additive    = Hint{"destructiveHint", false} // it only adds
	ClosedWorld = Hint{"openWorldHint", false}   // it reaches nothing outside its own data
)

// Title gives a tool a name for people to read.
func Title(title string) Hint { return Hint{"title", title} }

// Tool registers a tool, whose schemas come from its types. Like the other functions that
// register, it is for an init function, and panics if the name is taken.
//
// In is a struct or a map. A field is required unless it is a pointer or its json tag
// has omitempty or omitzero, and its jsonschema tag describes it. An Out that is a
// string becomes text, a [Result] passes unchanged, and anything else becomes
// structured content. An error fails the call and rolls back its writes.
func Tool[In, Out any](name, description string, fn func(*Call, In) (Out, error), hints ...Hint) {
	plugin.addTool(&toolEntry{
		name:        name,
		description: description,
		hints:       hints,
		schemas: func() (input, output json.RawMessage) {
			return inputSchema(reflect.TypeFor[In]()), outputSchema(reflect.TypeFor[Out]())
		},
		run: func(c *Call, arguments []byte) (status, []byte, error) {
			var in In
			if err := decodeArguments(arguments, &in); err != nil {
				return 0, nil, fmt.Errorf("invalid arguments: %w", err)
			}
			out, err := fn(c, in)
			if err != nil {
				return 0, nil, err
			}
			return encodeOutput(out)
		},
	})
}

// RawTool registers a tool that has its own JSON Schema and reads its own arguments,
// which are valid only until fn returns.
func RawTool(name, description, schema string, fn func(c *Call, arguments []byte) (Result, error), hints ...Hint) {
	plugin.addTool(&toolEntry{
		name:        name,
		description: description,
		hints:       hints,
		schemas:     func() (input, output json.RawMessage) { return json.RawMessage(schema), nil },
		run: func(c *Call, arguments []byte) (status, []byte, error) {
			result, err := fn(c, arguments)
			return statusResult, result, err
		},
	})
}

// Prompt registers a prompt with the named arguments. The text that fn returns is the user's message.
func Prompt(name, description string, arguments []string, fn func(c *Call, arguments map[string]string) (string, error)) {
	declared := make([]object, len(arguments))
	for i, argument := range arguments {
		declared[i] = object{"name": argument}
	}
	plugin.prompts = append(plugin.prompts, object{"name": name, "description": description, "arguments": declared})
	plugin.addHandler(requestKey{method: "prompts/get", name: name}, func(c *Call, params []byte) (object, error) {
		var in struct{ Arguments map[string]string }
		if err := json.Unmarshal(params, &in); err != nil {
			return nil, fmt.Errorf("invalid arguments: %w", err)
		}
		text, err := fn(c, in.Arguments)
		return object{"messages": []object{{"role": "user", "content": object{"type": "text", "text": text}}}}, err
	})
}

// Resource registers a resource whose content is text.
func Resource(uri, name, mimeType string, fn func(*Call) (string, error)) {
	plugin.resources = append(plugin.resources, object{"uri": uri, "name": name, "mimeType": mimeType})
	plugin.addHandler(requestKey{method: "resources/read", name: uri}, func(c *Call, _ []byte) (object, error) {
		text, err := fn(c)
		return object{"contents": []object{{"uri": uri, "mimeType": mimeType, "text": text}}}, err
	})
}

// Instruct sets the text that tells a model how to use the plugin.
func Instruct(instructions string) { plugin.instructions = instructions }

// Needs are the grants that a plugin asks its operator for, and the names of the config
// values and secrets that it reads.
type Needs struct {
	State   bool     `json:"state,omitempty"`
	Hosts   []string `json:"hosts,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	Tools   []string `json:"tools,omitempty"`
	Config  []string `json:"config,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
}

// Need declares what "meshlite plugin inspect" should show. It grants nothing.
func Need(needs Needs) { plugin.needs = needs }

// encodeOutput returns a tool's value as the ABI's status and output.
func encodeOutput[Out any](out Out) (status, []byte, error) {
	switch out := any(out).(type) {
	case string:
		return statusText, []byte(out), nil
	case Result:
		return statusResult, out, nil
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // A model reads this text.
	err := encoder.Encode(&out)  // Without a pointer, methods that take one would be passed over.
	value := bytes.TrimSuffix(encoded.Bytes(), []byte("\n"))
	if string(value) == "null" && outputSchema(reflect.TypeFor[Out]()) != nil {
		err = errors.New("the tool returned neither a value nor an error")
	}
	return statusStructured, value, err
}

// object is a JSON object that the kit builds.
type object = map[string]any

// mustMarshal is for values that are the kit's own or the author's constants.
func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
