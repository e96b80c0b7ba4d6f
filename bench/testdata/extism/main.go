// Command extism is an Extism plugin that returns its input, eight bytes at a time as Extism's kits do.
package main

import "github.com/meshlite/meshlite/plugins/testdata/extism/kernel"

//go:wasmexport describe
func describe() int32 {
	return kernel.Output(`{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}`)
}

//go:wasmexport call
func call() int32 { return kernel.Output(kernel.Input()) }

func main() {}
