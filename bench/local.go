package main

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	meshlite "github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func init() {
	register(suite{name: "local", about: "Calls inside one process", order: 20, run: benchLocal})
	register(suite{name: "catalogue", about: "Cost by number of tools", order: 35, run: benchCatalogue})
}

func benchLocal(b *bench) error {
	message := payload(256)
	node, nodeErr := b.startNode(meshlite.Config{}, map[string]tool.Handler{"tools/echo": echoTool})
	clientEnd, serverEnd := mcp.NewInMemoryTransports()
	if _, err := sdkServer().Connect(b.ctx, serverEnd, nil); err != nil {
		return err
	}
	sdk, sdkErr := b.sdkEcho("go-sdk in memory", clientEnd, message)
	if err := errors.Join(nodeErr, sdkErr); err != nil {
		return err
	}
	const load = "256 B, 1 caller"
	figures, err := b.race(load, 1, nodeEcho("meshlite Node.Call", node, "tools/echo", message), sdk)
	if err != nil {
		return err
	}
	t := b.table("A call to a raw Go echo tool.", load, "Calls a second", "Time a call", "Allocations")
	for _, f := range figures {
		t.row(f.name, whole(f.rate), duration(f.perCall()), whole(f.allocs))
	}
	b.atLeast("Rate ÷ the go-sdk's", figures[0].rate/figures[1].rate, 40)
	return nil
}

func benchCatalogue(b *bench) error {
	counts := []int{100, 1000, 10_000}
	var calls, lists []rival
	for _, count := range counts {
		tools := map[string]tool.Handler{}
		for i := range count {
			tools[fmt.Sprintf("source%d/tool%d", i/100, i%100)] = echoTool
		}
		node, err := b.startNode(meshlite.Config{}, tools)
		if err != nil {
			return err
		}
		server := httptest.NewServer(node.Handler())
		b.cleanup(server.Close)
		calls = append(calls, nodeEcho(whole(count), node, "source0/tool50", payload(256)))
		lists = append(lists, listing(b.newClient(server.URL, modern), count))
	}
	called, err := b.race("calls", 1, calls...)
	if err != nil {
		return err
	}
	listed, err := b.race("listings", 1, lists...)
	if err != nil {
		return err
	}
	t := b.table("", "Tools", "Node.Call", "tools/list over HTTP", "Listing, for each tool")
	perTool := func(i int) float64 { return float64(listed[i].perCall()) / float64(counts[i]) }
	for i, count := range counts {
		t.row(whole(count), duration(called[i].perCall()), duration(listed[i].perCall()), number(perTool(i))+" ns")
	}
	b.atMost("A call's time, 10,000 tools ÷ 100", called[0].rate/called[2].rate, 1.1)
	b.atMost("Listing time for each tool, 10,000 ÷ 1,000", perTool(2)/perTool(1), 1.5)
	return nil
}

func listing(client *mcpClient, want int) rival {
	return rival{whole(want), func(ctx context.Context, _ int) error {
		got, err := client.countTools(ctx)
		if err == nil && got != want {
			return fmt.Errorf("%d tools were listed", got)
		}
		return err
	}}
}
