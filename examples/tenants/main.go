// Command tenants is a small service whose customers upload their own plugins, and ask an agent that
// uses them. Each customer is a tenant, so its plugins, state and use are its own, and survive a restart.
//
//	export ADMIN_KEY=$(openssl rand -hex 16)
//	go run ./examples/tenants -data ./data -model-url http://127.0.0.1:11434/v1 -model qwen3
//
//	curl -X POST -H "Authorization: Bearer $ADMIN_KEY" localhost:7700/customers/acme   # gives its KEY
//	curl -T plugin.wasm -H "Authorization: Bearer $KEY" localhost:7700/customers/acme/plugins/notes
//	curl -d 'Note that I owe Ada lunch.' -H "Authorization: Bearer $KEY" localhost:7700/customers/acme/ask
//	curl -H "Authorization: Bearer $KEY" localhost:7700/customers/acme/usage
//
// MODEL_KEY is the model's API key, if it needs one. service.go has the routes, and agent.go the loop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:7700", "where to serve")
	dataDir := flag.String("data", "", "the folder that keeps the customers; by default a temporary one")
	model := runtime.Model{API: "openai", Key: os.Getenv("MODEL_KEY")}
	flag.StringVar(&model.URL, "model-url", "http://127.0.0.1:11434/v1", "a server of chat completions")
	flag.StringVar(&model.Model, "model", "qwen3", "its name for the model")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	config := runtime.Config{DataDir: *dataDir, Models: map[string]runtime.Model{modelName: model}}
	err := run(ctx, *listen, config, os.Getenv("ADMIN_KEY"))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen string, config runtime.Config, adminKey string) error {
	if len(adminKey) < 16 {
		return errors.New("set ADMIN_KEY to a secret of at least 16 characters")
	}
	node, err := runtime.New(config)
	if err != nil {
		return err
	}
	defer node.Close()
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: newService(node, adminKey), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	fmt.Printf("serving http://%s\n", listener.Addr())

	<-ctx.Done()
	return node.Close() // before the server, so that running calls get their replies out
}
