// Sdkserver is the test server again, as an ordinary program on the go-sdk. It is slow to build.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "server", Version: "1.0.0"}, nil)
	add := func(name string, answer func() string) {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: answer()}}}, nil, nil
		})
	}
	add("settings", func() string {
		data, _ := os.ReadFile("/data/file")
		return fmt.Sprint(os.Args, os.Environ(), string(data))
	})
	add("panic", func() string { panic("out of tea") })
	add("spin", func() string {
		for {
		}
	})
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
