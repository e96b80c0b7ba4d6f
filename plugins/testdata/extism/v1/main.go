// Command v1 is a plugin for version 1 of hyper-mcp's interface, whose one tool returns its input.
package main

import (
	"strconv"

	"github.com/meshlite/meshlite/plugins/testdata/extism/kernel"
)

//go:wasmexport describe
func describe() int32 {
	return kernel.Output(`{"tools":[{"name":"echo","description":null,"inputSchema":{"type":"object"}}]}`)
}

//go:wasmexport call
func call() int32 {
	return kernel.Output(`{"content":[{"type":"text","text":` + strconv.Quote(kernel.Input()) + `,"data":null}],"isError":null}`)
}

func main() {}
