// Command embed runs a node inside a Go program: it adds a function and a plugin, calls
// both, and then serves them to MCP clients. Run it from the repository's root.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

type addends struct {
	A int `json:"a" jsonschema:"the first number"`
	B int `json:"b" jsonschema:"the second number"`
}

type total struct {
	Sum int `json:"sum"`
}

func add(_ context.Context, in addends) (total, error) {
	return total{Sum: in.A + in.B}, nil
}

func main() {
	listen := flag.String("listen", "127.0.0.1:7700", "where to serve /mcp")
	plugin := flag.String("plugin", "examples/plugins/notes", "a .wasm file, or a Go package to build")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *listen, *plugin)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen, plugin string) error {
	node, err := runtime.New(runtime.Config{}) // set DataDir to keep the notes
	if err != nil {
		return err
	}
	defer node.Close()

	if err := runtime.AddFunc(node, "math/add", "Add two numbers", add); err != nil {
		return err
	}
	if err := node.AddPlugin(ctx, "notes", runtime.Plugin{Path: plugin, Allow: runtime.Allow{State: true}}); err != nil {
		return err
	}
	for _, tool := range node.Tools(ctx) {
		fmt.Printf("%s is %s to a model\n", tool.Address, tool.Name)
	}

	result, err := node.Call(ctx, "math/add", addends{A: 2, B: 3})
	if err != nil {
		return err
	}
	var sum total
	if err := result.Decode(&sum); err != nil {
		return err
	}
	if _, err := node.Call(ctx, "notes/add", map[string]string{"text": fmt.Sprint("2 + 3 = ", sum.Sum)}); err != nil {
		return err
	}
	return serve(ctx, node, listen)
}

func serve(ctx context.Context, node *runtime.Node, listen string) error {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", node.Handler())
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	fmt.Printf("serving http://%s/mcp\n", listener.Addr())

	<-ctx.Done()
	return node.Close() // before the server, so that running calls get their replies out
}
