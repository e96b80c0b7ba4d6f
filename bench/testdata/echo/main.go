// Command echo is a small plugin, such as a new author would write.
package main

import "github.com/meshlite/meshlite/plugins/sdk"

type greeting struct {
	Name string `json:"name"`
}

func init() {
	sdk.RawTool("echo", "Return the arguments", `{"type":"object"}`, func(_ *sdk.Call, arguments []byte) (sdk.Result, error) {
		return arguments, nil
	})
	sdk.Tool("hello", "Greet someone", func(c *sdk.Call, in greeting) (string, error) {
		c.Progress(0, 0, "")
		return "Hello, " + in.Name, nil
	})
}

func main() {}
