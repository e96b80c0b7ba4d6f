//go:build !wasip1

package sdk

import (
	"encoding/json"
	"errors"
	"maps"
)

// A Fake stands in for the node in a native test. The zero value is ready to use, and
// refuses what its nil functions stand for. It serves one call at a time.
type Fake struct {
	// State holds what calls have committed, and Cache what they have cached. Nothing expires.
	State, Cache map[string][]byte

	Config, Secrets map[string]string
	Caller          Caller

	// HTTP answers the plugin's requests.
	HTTP func(Request) (Response, error)

	// Tools, by address, are what the plugin may call. Their results are read as [Tool] says.
	Tools map[string]func(arguments json.RawMessage) (any, error)

	// User, Model and Client answer [Call.AskUser], [Call.AskModel] and [Call.Ask].
	User   func(question string) (answer string, answered bool)
	Model  func(prompt, system string) string
	Client func(method string, params json.RawMessage) (result any)

	// Progress and Logs collect the texts that calls report.
	Progress, Logs []string

	// written is the state as the running call has changed it, or nil.
	written map[string][]byte
}

// Call runs a registered tool. The arguments are marshalled as JSON, and may be nil.
// If the tool fails, the error has its text and its writes are dropped.
func (f *Fake) Call(tool string, arguments any) (Reply, error) {
	encoded, err := encodeArguments(arguments)
	if err != nil {
		return Reply{}, err
	}
	defer func() { f.written = nil }()
	code, output := plugin.serve(&Call{host: f}, opTool, message{}.text(tool).bytes(encoded))
	if fields := message(output); code == statusError {
		return Reply{}, &Error{Code: fields.nextText(), Message: fields.nextText()}
	}
	reply, err := readReply(tool, replyFields(code, output))
	if err != nil {
		return reply, errors.New(reply.Text)
	}
	f.commit()
	return reply, nil
}

// replyFields returns a tool's output as the node would give it to a calling plugin.
func replyFields(code status, output []byte) message {
	type content struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	var result struct {
		Content    []content       `json:"content"`
		Structured json.RawMessage `json:"structuredContent,omitempty"`
		IsError    bool            `json:"isError,omitempty"`
	}
	if code != statusResult {
		result.Content, result.IsError = []content{{"text", string(output)}}, code == statusFailure
		if code == statusStructured {
			result.Structured = output
		}
		output = mustMarshal(result)
	} else if err := json.Unmarshal(output, &result); err != nil {
		return replyFields(statusFailure, []byte("the result is not an MCP result: "+err.Error()))
	}
	var text []byte
	for _, piece := range result.Content {
		if piece.Type == "text" {
			text = append(append(text, '\n'), piece.Text...)
		}
	}
	var failed uint64
	if result.IsError {
		failed = 1
	}
	return message{}.number(failed).bytes(text[min(1, len(text)):]).bytes(result.Structured).bytes(output)
}

func (f *Fake) readable() map[string][]byte {
	if f.written != nil {
		return f.written
	}
	return f.State
}

func (f *Fake) writable() map[string][]byte {
	if f.written == nil {
		f.written = map[string][]byte{}
		maps.Copy(f.written, f.State)
	}
	return f.written
}

func (f *Fake) commit() { f.State, f.written = f.readable(), nil }
