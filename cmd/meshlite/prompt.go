package main

import (
	"bufio"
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
	err   *terminal.Writer
	asker string
	lines *bufio.Scanner
}

func (a *app) newPrompt(asker string) *prompt { return &prompt{err: a.err, asker: asker} }

const declineWord = "/decline"

var errDeclined = errors.New("declined")

// answer returns MCP's result for an elicitation. The first question's context must
// last for as long as the prompt is used.
func (p *prompt) answer(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	var question struct {
		Message string          `json:"message"`
		URL     string          `json:"url"`
		Schema  json.RawMessage `json:"requestedSchema"`
	}
	if method != tool.Elicit || json.Unmarshal(params, &question) != nil {
		return nil, &tool.RPCError{Code: tool.RPCInvalidParams, Message: "the command line cannot answer this " + string(method)}
	}
	if p.lines == nil {
		p.lines = bufio.NewScanner(stdin(ctx))
	}
	p.err.Labelled(terminal.Bold, p.asker+" asks:", question.Message)

	var result struct {
		Action  string                     `json:"action"`
		Content map[string]json.RawMessage `json:"content,omitzero"`
	}
	var err error
	if question.URL != "" {
		err = p.confirm("Open " + terminal.OneLine(question.URL) + " in a browser. Go on?")
	} else {
		result.Content, err = p.form(arguments.ParseSchema(question.Schema))
	}
	switch {
	case err == nil:
		result.Action = "accept"
	case errors.Is(err, errDeclined):
		result.Action = "decline"
	default:
		result.Action = "cancel"
	}
	return json.Marshal(result)
}

func (p *prompt) confirm(question string) error {
	line, err := p.read(question + " [y/N]")
	if err == nil && !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line))) {
		return errDeclined
	}
	return err
}

func (p *prompt) form(schema arguments.Schema) (map[string]json.RawMessage, error) {
	content := map[string]json.RawMessage{}
	if len(schema.Names()) == 0 {
		if err := p.confirm("Accept?"); err != nil {
			return nil, err
		}
		return content, nil
	}
	p.err.Printf("(Type %s to decline, or Ctrl-D to cancel.)\n", declineWord)
	for _, name := range schema.Names() {
		value, err := p.field(name, schema.Property(name), schema.Requires(name))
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
func (p *prompt) field(name string, schema arguments.Schema, required bool) (json.RawMessage, error) {
	choices := schema.Choices()
	for {
		line, err := p.read(label(name, schema, required))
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

func (p *prompt) read(label string) (string, error) {
	p.err.Printf("%s ", label)
	typed := p.lines.Scan()
	if !typed || !p.err.IsTerminal() {
		p.err.Line("") // no echo ended the line
	}
	if !typed {
		return "", errors.Join(io.EOF, p.lines.Err())
	}
	return p.lines.Text(), nil
}
