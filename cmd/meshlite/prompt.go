package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/arguments"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/tool"
)

// A prompt puts a tool's questions to the person at the terminal, or to a script on stdin.
type prompt struct {
	*app
	asker string
}

const declineWord = "/decline"

var errDeclined = errors.New("declined")

// answer returns MCP's result for an elicitation, which the end of the input cancels.
func (p prompt) answer(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	result, err := p.ask(ctx, method, params)
	if errors.Is(err, io.EOF) {
		return json.RawMessage(`{"action":"cancel"}`), nil
	}
	return result, err
}

// ask is answer, but fails with [io.EOF] at the end of the input.
func (p prompt) ask(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	var question struct {
		Message string          `json:"message"`
		URL     string          `json:"url"`
		Schema  json.RawMessage `json:"requestedSchema"`
	}
	if method != tool.Elicit || json.Unmarshal(params, &question) != nil {
		return nil, &tool.RPCError{Code: tool.RPCInvalidParams, Message: "the command line cannot answer this " + string(method)}
	}
	p.err.Labelled(terminal.Bold, p.asker+" asks:", question.Message)

	var result struct {
		Action  string                     `json:"action"`
		Content map[string]json.RawMessage `json:"content,omitzero"`
	}
	var err error
	if question.URL != "" {
		err = p.confirm(ctx, "Open "+terminal.OneLine(question.URL)+" in a browser. Go on?")
	} else {
		result.Content, err = p.form(ctx, arguments.ParseSchema(question.Schema))
	}
	switch {
	case err == nil:
		result.Action = "accept"
	case errors.Is(err, errDeclined):
		result.Action = "decline"
	default:
		return nil, err
	}
	return json.Marshal(result)
}

func (p prompt) confirm(ctx context.Context, question string) error {
	line, err := p.read(ctx, question+" [y/N]")
	if err == nil && !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line))) {
		return errDeclined
	}
	return err
}

func (p prompt) form(ctx context.Context, schema arguments.Schema) (map[string]json.RawMessage, error) {
	content := map[string]json.RawMessage{}
	if len(schema.Names()) == 0 {
		if err := p.confirm(ctx, "Accept?"); err != nil {
			return nil, err
		}
		return content, nil
	}
	p.err.Printf("(Type %s to decline, or Ctrl-D to cancel.)\n", declineWord)
	for _, name := range schema.Names() {
		value, err := p.field(ctx, name, schema.Property(name), schema.Requires(name))
		if err != nil {
			return nil, err
		}
		if value != nil {
			content[name] = value
		}
	}
	return content, nil
}

// field asks until it gets a value that fits. It returns nil for a field left out.
func (p prompt) field(ctx context.Context, name string, schema arguments.Schema, required bool) (json.RawMessage, error) {
	choices := schema.Choices()
	for {
		line, err := p.read(ctx, label(name, schema, required))
		switch {
		case err != nil:
			return nil, err
		case line == declineWord:
			return nil, errDeclined
		case line == "" && (schema.Default() != nil || !required):
			return schema.Default(), nil
		case line == "":
			p.err.Line("This one is required.")
		case len(choices) > 0 && !chosen(line, choices):
			p.err.Line("Choose from: " + strings.Join(choices, ", "))
		default:
			value, err := schema.Value(line)
			if err == nil {
				return value, nil
			}
			p.err.Line(err.Error())
		}
	}
}

// chosen reports whether line is one of the choices, or several with commas between them.
func chosen(line string, choices []string) bool {
	unknown := func(word string) bool { return !slices.Contains(choices, word) }
	return !unknown(line) || !slices.ContainsFunc(strings.Split(line, ","), unknown)
}

func label(name string, schema arguments.Schema, required bool) string {
	kind := kindOf(schema)
	if kind == "boolean" {
		kind = "yes|no"
	}
	if schema.Default() != nil {
		kind += ", default " + string(schema.Default())
	} else if !required {
		kind += ", optional"
	}
	if description := schema.Description(); description != "" {
		name += " - " + description
	}
	return terminal.OneLine(fmt.Sprintf("%s (%s):", name, kind))
}

func (p prompt) read(ctx context.Context, label string) (string, error) {
	p.err.Printf("%s ", label)
	line, err := p.in.Line(ctx)
	if err != nil || !p.err.IsTerminal() {
		p.err.Line("") // no echo ended the line
	}
	return line, err
}
