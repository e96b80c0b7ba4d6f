package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	meshlite "github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// loopback asks for any free port that only this machine can reach.
const loopback = "127.0.0.1:0"

// payload returns a JSON object of the given size that serves both as arguments and as a result.
func payload(size int) json.RawMessage {
	const before, after = `{"content":[{"type":"text","text":"`, `"}]}`
	text := strings.Repeat("the quick brown fox ", size/20+1)
	return json.RawMessage(before + text[:size-len(before)-len(after)] + after)
}

func checkEcho(got, want []byte, err error) error {
	if err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("the reply is %d bytes, %.80q, and not the %d that were sent", len(got), got, len(want))
	}
	return err
}

func echoTool(_ context.Context, call *tool.Call) (tool.Result, error) {
	return tool.Result{JSON: call.Arguments}, nil
}

// startNode starts a node in this process, with the given tools by address.
func (b *bench) startNode(config meshlite.Config, tools map[string]tool.Handler) (*meshlite.Node, error) {
	node, err := meshlite.New(config)
	if err != nil {
		return nil, err
	}
	b.cleanup(func() { node.Close() })
	for address, handler := range tools {
		if err := node.AddHandler(address, mcp.Tool{}, handler); err != nil {
			return nil, err
		}
	}
	return node, nil
}

// startPair returns the node "near", linked by TCP to the node "far", which exports the tools.
func (b *bench) startPair(limits tool.Limits, tools map[string]tool.Handler) (*meshlite.Node, error) {
	far, err := b.startNode(meshlite.Config{Name: "far", Limits: limits, Mesh: exporting()}, tools)
	if err != nil {
		return nil, err
	}
	near, err := b.startNode(meshlite.Config{Name: "near", Limits: limits}, nil)
	if err != nil {
		return nil, err
	}
	return near, b.joinNodes(near, far)
}

func exporting() meshlite.Mesh { return meshlite.Mesh{Listen: loopback, Export: []string{"**"}} }

func (b *bench) joinNodes(near, far *meshlite.Node) error {
	invite, err := far.Invite(b.ctx, meshlite.InviteOptions{})
	if err == nil {
		_, err = near.Join(b.ctx, invite)
	}
	return err
}

// nodeEcho is a rival that has the node call an echo tool.
func nodeEcho(name string, node *meshlite.Node, address string, message json.RawMessage) rival {
	var arguments any = message
	return rival{name, func(ctx context.Context, _ int) error {
		result, err := node.Call(ctx, address, arguments)
		return checkEcho(result.JSON, message, err)
	}}
}
