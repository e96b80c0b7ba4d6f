package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/meshlite/meshlite/runtime"
)

const (
	modelName   = "model"
	chatAddress = modelName + "/chat"
	// maxTurns bounds the model's replies to one question.
	maxTurns = 10
)

// A chatRequest and the types below are the parts of MCP's sampling that the loop uses.
type chatRequest struct {
	Messages []message         `json:"messages"`
	Tools    []json.RawMessage `json:"tools,omitempty"`
}

type message struct {
	Role string `json:"role"`
	// Content is a block or a list of them. A reply's goes back to the model as it came.
	Content json.RawMessage `json:"content"`
}

type block struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`

	// These are for a tool_use.
	ID    string          `json:"id,omitempty"`
	Name  string          `json:"name,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`

	// These are for a tool_result.
	ToolUseID string  `json:"toolUseId,omitempty"`
	Content   []block `json:"content,omitempty"`
	IsError   bool    `json:"isError,omitempty"`
}

func userMessage(blocks ...block) message {
	content, _ := json.Marshal(blocks) // Strings always encode.
	return message{Role: "user", Content: content}
}

// toolUses returns the blocks in which the model asks for a tool.
func (m message) toolUses() (blocks []block, err error) {
	list := m.Content
	if !bytes.HasPrefix(list, []byte("[")) {
		list = slices.Concat([]byte("["), list, []byte("]"))
	}
	err = json.Unmarshal(list, &blocks)
	return slices.DeleteFunc(blocks, func(b block) bool { return b.Type != "tool_use" }), err
}

// converse is the agent loop. Every call is the tenant's, so whatever the model asks for, it reaches
// only that customer's plugins, and its tokens and calls count against that customer's quotas.
func converse(ctx context.Context, tenant *runtime.Tenant, question string) (answer string, err error) {
	tools, err := tenant.Tools(ctx)
	if err != nil {
		return "", err
	}
	request := chatRequest{Messages: []message{userMessage(block{Type: "text", Text: question})}}
	for _, offered := range tools {
		if offered.Address != chatAddress {
			request.Tools = append(request.Tools, offered.Definition)
		}
	}
	for range maxTurns {
		result, err := tenant.Call(ctx, chatAddress, request)
		if err != nil {
			return "", err
		}
		var reply message
		if err := result.Decode(&reply); err != nil {
			return "", err
		}
		uses, err := reply.toolUses()
		if err != nil || len(uses) == 0 {
			return result.Text(), err
		}
		var results []block
		for _, use := range uses {
			results = append(results, useTool(ctx, tenant, use))
		}
		request.Messages = append(request.Messages, reply, userMessage(results...))
	}
	return "", fmt.Errorf("the model gave no answer in %d turns", maxTurns)
}

// useTool tells the model of a failure too, so that it can try something else.
func useTool(ctx context.Context, tenant *runtime.Tenant, use block) block {
	result, err := tenant.Call(ctx, use.Name, use.Input)
	text := result.Text()
	if err != nil {
		text = err.Error()
	}
	return block{
		Type:      "tool_result",
		ToolUseID: use.ID,
		Content:   []block{{Type: "text", Text: cmp.Or(text, "The tool gave no text.")}},
		IsError:   err != nil || result.IsError,
	}
}
