package plugins

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/meshlite/meshlite/tool"
)

func (s *session) checkToolsGrant() error {
	if s.plugin.spec.Tools == nil {
		return tool.Errorf(tool.Denied, tool.NotRun, "the plugin may not use other tools: add patterns to its allow.tools")
	}
	return s.checkCall()
}

func (s *session) listTools() ([]tool.Item, error) {
	if err := s.checkToolsGrant(); err != nil {
		return nil, err
	}
	return s.plugin.spec.Tools.List(s.ctx, &tool.Caller{Identity: s.plugin.Identity()}), nil
}

func (s *session) callTool(address string, arguments json.RawMessage) (tool.Result, error) {
	if err := s.checkToolsGrant(); err != nil {
		return tool.Result{}, err
	}
	if len(arguments) == 0 {
		arguments = nil
	} else if !isObject(arguments) {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "the arguments for %.200s are not a JSON object", address)
	}
	nested := &tool.Call{
		Method: tool.CallTool, Name: address, Arguments: arguments,
		Caller: tool.Caller{Identity: s.plugin.Identity()},
		Route:  tool.Route{Locked: s.tx != nil},
	}
	if s.tx == nil && s.call.Back != nil { // nobody may wait for a person while holding the lock
		nested.Caller.Capabilities, nested.Caller.LogLevel, nested.Back = questionsOnly(&s.call.Caller), s.call.Caller.LogLevel, s.call.Back
	}
	result, err := s.plugin.spec.Tools.Call(s.ctx, nested)
	granted := func(pattern string) bool { return tool.Match(pattern, address) }
	if tool.CodeOf(err) == tool.NotFound && !slices.ContainsFunc(s.plugin.spec.Allow.Tools, granted) {
		err = tool.Errorf(tool.Denied, tool.NotRun, "the plugin may not call %.200q: add it to its allow.tools", address)
	}
	return result, err
}

// questionsOnly returns the capabilities that let a nested call ask the client. Others,
// such as tasks, would change what kind of result it gives.
func questionsOnly(caller *tool.Caller) json.RawMessage {
	var kept struct {
		Elicitation json.RawMessage `json:"elicitation,omitempty"`
		Sampling    json.RawMessage `json:"sampling,omitempty"`
		Roots       json.RawMessage `json:"roots,omitempty"`
	}
	if json.Unmarshal(caller.Capabilities, &kept) != nil {
		return nil
	}
	capabilities, _ := json.Marshal(kept) // it has just been parsed
	return capabilities
}

func isObject(value json.RawMessage) bool {
	return bytes.HasPrefix(bytes.TrimSpace(value), []byte("{")) && json.Valid(value)
}

// ask releases the state lock first, since an answer can take minutes.
func (s *session) ask(method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	if err := s.checkCall(); err != nil {
		return nil, err
	}
	if len(params) == 0 {
		params = json.RawMessage("{}")
	}
	switch {
	case !isObject(params):
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "the params of %.40s are not a JSON object", method)
	case s.written > 0:
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "commit the call's writes before asking the client")
	}
	if err := s.endTransaction(true); err != nil {
		return nil, err
	}
	result, err := s.call.Ask(s.ctx, method, params)
	if refusal, ok := errors.AsType[*tool.RPCError](err); ok && refusal.Code == tool.RPCMissingCapability {
		err = tool.Errorf(tool.Unavailable, tool.NotRun, "%s", refusal.Message)
	}
	return result, err
}

// askFor is ask with Go values.
func (s *session) askFor(method tool.Method, params map[string]any, result any) error {
	encoded, _ := json.Marshal(params) // strings and numbers always encode
	answer, err := s.ask(method, encoded)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(answer, result); err != nil {
		return tool.Errorf(tool.Protocol, tool.Unknown, "the client gave a bad answer to %s: %w", method, err)
	}
	return nil
}

func (s *session) askUser(question string) (answer string, answered bool, err error) {
	const schema = `{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"]}`
	var result struct {
		Action  string
		Content struct{ Answer string }
	}
	err = s.askFor(tool.Elicit, map[string]any{"message": question, "requestedSchema": json.RawMessage(schema)}, &result)
	return result.Content.Answer, result.Action == "accept", err
}

func (s *session) askModel(prompt, system string, maxTokens uint64) (string, error) {
	params := map[string]any{
		"messages":  []map[string]any{{"role": "user", "content": map[string]string{"type": "text", "text": prompt}}},
		"maxTokens": cmp.Or(maxTokens, 1024),
	}
	if system != "" {
		params["systemPrompt"] = system
	}
	var result struct{ Content json.RawMessage }
	if err := s.askFor(tool.Sample, params, &result); err != nil {
		return "", err
	}
	blocks := string(result.Content) // one block, or a list of them
	if isObject(result.Content) {
		blocks = "[" + blocks + "]"
	}
	return tool.Result{JSON: json.RawMessage(`{"content":` + blocks + `}`)}.Text(), nil
}
