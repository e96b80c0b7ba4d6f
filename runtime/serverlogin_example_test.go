package runtime_test

import (
	"context"
	"fmt"
	"net/http/httptest"

	"github.com/meshlite/meshlite/internal/oauthtest"
	"github.com/meshlite/meshlite/runtime"
)

// protectedServer starts an MCP server that is behind OAuth.
func protectedServer() (url string, stop func()) {
	remote := mathNode(runtime.Config{})
	guard := oauthtest.New(remote.Handler())
	server := httptest.NewServer(guard)
	guard.URL = server.URL
	return server.URL + "/mcp", func() {
		exitOn(remote.Close())
		server.Close()
	}
}

// askUser stands for showing an address to the user, and reading the one that their browser ends at.
func askUser(address string) string {
	redirected, err := oauthtest.Browse(address)
	exitOn(err)
	return redirected
}

func ExampleNode_StartLogin() {
	url, stop := protectedServer()
	defer stop()
	node, err := runtime.New(runtime.Config{Servers: map[string]runtime.Server{"api": {URL: url}}})
	exitOn(err)
	defer node.Close()

	ctx := context.Background()
	address, err := node.StartLogin(ctx, "api", "")
	exitOn(err)
	exitOn(node.FinishLogin(ctx, "api", askUser(address)))
	fmt.Println(node.Tools(ctx)[0].Address)
	// Output: api/math__add
}
