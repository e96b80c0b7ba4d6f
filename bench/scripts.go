package main

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/dop251/goja"

	"github.com/meshlite/meshlite/plugins/js"
	meshlite "github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func init() {
	register(suite{name: "scripts", about: "Code mode and JavaScript", order: 56, run: scripts})
}

// jsPackages are the engine, and what the plugin and the server are made of.
var jsPackages = []string{"quickjs-wasi@3.7.1", "zod@4.6.7", "marked@18.4.4", "@modelcontextprotocol/server-memory@2026.8.31"}

func scripts(b *bench) error {
	if _, err := exec.LookPath("npm"); err != nil {
		b.note("npm was not found, so there is no JavaScript engine to measure.")
		return nil
	}
	modules, err := b.npmInstall(jsPackages...)
	if err != nil {
		return err
	}
	engine := filepath.Join(modules, "quickjs-wasi", "quickjs.wasm")
	tools := jobTools()
	tools["bench/hello"] = func(context.Context, *tool.Call) (tool.Result, error) { return tool.Text("hello"), nil }
	node, err := b.startNode(meshlite.Config{JS: meshlite.JS{Engine: engine, Bundler: js.NewBundler}}, tools)
	if err != nil {
		return err
	}
	b.progress("compiling the engine")
	if _, err := node.RunScript(b.ctx, ""); err != nil {
		return err
	}
	server := httptest.NewServer(node.Handler())
	b.cleanup(server.Close)

	for _, part := range []func() error{
		func() error { return b.freshScript(node, server.URL) },
		func() error { return b.zodInstances(modules, engine) },
		func() error { return b.compute(node) },
		func() error { return b.jobBytes(server.URL) },
		func() error { return b.serverMemory(node, modules) }, // Its tools would be in the job's lists.
	} {
		if err := b.scoped(part); err != nil {
			return err
		}
	}
	return nil
}

// scriptRival runs a script, and expects one text.
func scriptRival(name string, node *meshlite.Node, code, want string) rival {
	return rival{name, func(ctx context.Context, _ int) error {
		result, err := node.RunScript(ctx, code)
		return checkGuestReply([]byte(result.Text()), want, err)
	}}
}

const oneCallScript = `const greeting = await tools.bench__hello({}); return greeting.toUpperCase()`

// nodeHarness gives a script its one tool under Node. fetch would take longer to load than Node takes to start.
const nodeHarness = `
const call = (name, args) => new Promise((resolve, reject) => {
	const url = new URL(process.argv[1]);
	const body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"' + name + '","arguments":' + JSON.stringify(args) + ',` + modernMeta + `}}';
	const head = ["POST / HTTP/1.0", "Host: " + url.host, "Content-Type: application/json", "Accept: application/json, text/event-stream",
		"Mcp-Protocol-Version: ` + modern + `", "Mcp-Method: tools/call", "Mcp-Name: " + name, "Content-Length: " + body.length];
	let reply = "";
	require("net").connect(url.port, url.hostname).on("error", reject).on("data", (data) => reply += data)
		.on("end", () => resolve(JSON.parse(reply.slice(reply.indexOf("{"))).result.content[0].text))
		.write(head.join("\r\n") + "\r\n\r\n" + body);
});
const tools = { bench__hello: (args) => call("bench__hello", args) };
(async () => { ` + oneCallScript + ` })().then((value) => require("fs").writeSync(1, value));`

func (b *bench) freshScript(node *meshlite.Node, url string) error {
	underNode := rival{"A new Node process", func(ctx context.Context, _ int) error {
		output, err := exec.CommandContext(ctx, "node", "--eval", nodeHarness, url).Output()
		return checkGuestReply(output, "HELLO", err)
	}}
	figures, err := b.race("a fresh script", 1, scriptRival("meshlite", node, oneCallScript, "HELLO"), underNode)
	if err != nil {
		return err
	}
	t := b.table("A fresh script that makes one call", "Run by", "Median", "p99")
	for _, f := range figures {
		t.row(f.name, duration(f.p50), duration(f.p99))
	}
	b.atLeast("Starting Node over a fresh script", float64(figures[1].p50)/float64(figures[0].p50), 10)
	return nil
}

// computeLoops are bodies of functions that take long enough for an instance's start not to matter.
var computeLoops = []struct{ name, code, want string }{
	{"Calls", `const fib = (n) => n < 2 ? n : fib(n - 1) + fib(n - 2); return String(fib(27))`, "196418"},
	{"Objects and sorting", `const rows = [];
		for (let i = 0; i < 50000; i++) rows.push({ id: i, key: (i * 7919) % 50000 });
		rows.sort((a, b) => a.key - b.key);
		return String(rows.filter((row, i) => row.key === i).length)`, "50000"},
	{"JSON and strings", `const rows = Array.from({ length: 20000 }, (_, i) => ({ name: "row " + i, tags: ["a", "b"] }));
		return String(JSON.parse(JSON.stringify(rows)).map((row) => row.name.toUpperCase()).join(",").split(",").length)`, "20000"},
}

func (b *bench) compute(node *meshlite.Node) error {
	t := b.table("Compute", "Loop", "meshlite", "goja", "meshlite over goja")
	for _, loop := range computeLoops {
		inGoja := rival{"goja", func(context.Context, int) error {
			value, err := goja.New().RunString("(function () {" + loop.code + "})()")
			if err != nil {
				return err
			}
			return checkGuestReply([]byte(value.String()), loop.want, nil)
		}}
		figures, err := b.race(fmt.Sprintf("compute: %s", loop.name), 1, scriptRival("meshlite", node, loop.code, loop.want), inGoja)
		if err != nil {
			return err
		}
		t.row(loop.name, duration(figures[0].p50), duration(figures[1].p50), ratio(float64(figures[0].p50)/float64(figures[1].p50)))
	}
	return nil
}

// timed returns how long work takes.
func timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}
