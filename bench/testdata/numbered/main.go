// Command numbered is a small plugin with a constant in its code, which a benchmark replaces to
// make many plugins that each need their own machine code.
package main

import (
	"strconv"

	"github.com/meshlite/meshlite/plugins/sdk"
)

//go:noinline
func number() int64 { return 0x5eed_5eed_0000_0000 }

func init() {
	sdk.Tool("number", "Give the plugin's number", func(*sdk.Call, struct{}) (string, error) {
		return strconv.FormatInt(number(), 10), nil
	})
}

func main() {}
