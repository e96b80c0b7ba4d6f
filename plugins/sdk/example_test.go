package sdk_test

import (
	"fmt"

	"github.com/meshlite/meshlite/plugins/sdk"
)

func Example() {
	type Visitor struct {
		Name string `json:"name" jsonschema:"who is visiting"`
	}
	// A plugin does this in an init function.
	sdk.Tool("visit", "Count someone's visits", func(c *sdk.Call, in Visitor) (string, error) {
		var visits int
		if _, err := c.State().Load(in.Name, &visits); err != nil {
			return "", err
		}
		visits++
		return fmt.Sprintf("Visit %d of %s", visits, in.Name), c.State().Save(in.Name, visits)
	})

	// Its tests run natively, with a Fake in place of the node.
	host := &sdk.Fake{}
	for range 2 {
		reply, err := host.Call("visit", Visitor{Name: "Ada"})
		fmt.Println(reply.Text, err)
	}
	// Output:
	// Visit 1 of Ada <nil>
	// Visit 2 of Ada <nil>
}
