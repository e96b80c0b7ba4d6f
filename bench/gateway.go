package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
)

func init() {
	register(suite{name: "gateway", about: "HTTP client to stdio server", order: 30, run: benchGateway})
}

const mcpProxy = "mcp-proxy@6.7.19"

// A gateway is a URL at which a client of one era reaches the echo tool.
type gateway struct {
	name, url, revision, tool string
	// target is the share of the bare rate that is wanted of it, or zero.
	target float64
}

func benchGateway(b *bench) error {
	gateways, err := b.startGateways()
	if err != nil {
		return err
	}
	text := bytes.Repeat([]byte("x"), 256)
	var rivals []rival
	for _, g := range gateways {
		client := b.newClient(g.url, g.revision)
		if err := client.connect(b.ctx); err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
		rivals = append(rivals, rival{g.name, func(ctx context.Context, _ int) error { return client.echo(ctx, g.tool, text) }})
	}
	const load = "256 B, 16 callers"
	figures, err := b.race(load, 16, rivals...)
	if err != nil {
		return err
	}
	t := b.table("Each gateway is a process of its own, in front of the same stdio echo server. "+
		"The bare echo is that server's code behind net/http, with no gateway.", load, "Calls a second", "Share of bare", "p50", "p99")
	for i, f := range figures {
		share := f.rate / figures[0].rate
		t.row(f.name, whole(f.rate), number(share), duration(f.p50), duration(f.p99))
		if gateways[i].target > 0 {
			b.atLeast(f.name+": share of bare", share, gateways[i].target)
		}
	}
	b.chartRates(load, figures)
	return nil
}

// startGateways returns the bare echo first.
func (b *bench) startGateways() ([]gateway, error) {
	program, err := b.build("cmd/meshlite", nil)
	if err != nil {
		return nil, err
	}
	child := func(name string) (daemon, error) {
		return b.startDaemon(nil, func(address string) []string { return childArgs(name, address) })
	}
	bare, bareErr := child("http-echo")
	sdk, sdkErr := child("sdk-proxy")
	node, nodeErr := b.serve(program, echoConfig())
	near, _, pairErr := b.servePair(program)
	if err := errors.Join(bareErr, sdkErr, nodeErr, pairErr); err != nil {
		return nil, err
	}
	gateways := []gateway{
		{"bare net/http echo", bare.url(), modern, "echo", 0},
		{"meshlite, modern", node.url(), modern, "tools__echo", 0.6},
		{"meshlite, legacy", node.url(), legacy, "tools__echo", 0.5},
		{"meshlite and a peer hop, modern", near.url(), modern, peerEcho, 0.45},
		{"go-sdk proxy, modern", "http://" + sdk.address + "/" + modern, modern, "echo", 0},
		{"go-sdk proxy, legacy", "http://" + sdk.address + "/" + legacy, legacy, "echo", 0},
	}
	if _, err := exec.LookPath("npm"); err != nil {
		b.note("npm was not found, so %s is left out.", mcpProxy)
		return gateways, nil
	}
	proxy, err := b.startMCPProxy()
	return append(gateways, gateway{"npm " + mcpProxy + ", legacy", proxy.url(), legacy, "echo", 0}), err
}

func (b *bench) startMCPProxy() (daemon, error) {
	modules, err := b.npmInstall(mcpProxy)
	if err != nil {
		return daemon{}, err
	}
	script := filepath.Join(modules, "mcp-proxy", "dist", "bin", "mcp-proxy.mjs")
	return b.startDaemon(nil, func(address string) []string {
		host, port, _ := net.SplitHostPort(address) // it came from a listener
		return slices.Concat([]string{"node", script, "--host", host, "--port", port, "--server", "stream", "--"}, childArgs("stdio-echo"))
	})
}
