// Command work is a plugin whose tools compute, and return a checksum.
package main

import (
	"fmt"

	"github.com/meshlite/meshlite/plugins/sdk"
	"github.com/meshlite/meshlite/plugins/testdata/work"
)

func init() {
	for name, run := range map[string]func() uint32{"JSON": work.JSON, "regexp": work.Regexp, "hashing": work.Hash} {
		sdk.RawTool(name, "Compute", `{"type":"object"}`, func(*sdk.Call, []byte) (sdk.Result, error) {
			return fmt.Appendf(nil, `{"sum":%d}`, run()), nil
		})
	}
}

func main() {}
