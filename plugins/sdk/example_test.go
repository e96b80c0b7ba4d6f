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

func ExampleRawTool() {
	sdk.RawTool("dot", "Draw a dot", `{"type":"object"}`, func(*sdk.Call, []byte) (sdk.Result, error) {
		return sdk.Image([]byte("<svg/>"), "image/svg+xml"), nil
	}, sdk.ReadOnly, sdk.Title("Dot"))

	reply, err := new(sdk.Fake).Call("dot", nil)
	fmt.Println(string(reply.Result), err)
	// Output: {"content":[{"data":"PHN2Zy8+","mimeType":"image/svg+xml","type":"image"}]} <nil>
}

func ExamplePrompt() {
	sdk.Prompt("review", "Review a file", []string{"file"}, func(_ *sdk.Call, arguments map[string]string) (string, error) {
		return "Look for faults in " + arguments["file"], nil
	})

	fmt.Println(new(sdk.Fake).Prompt("review", map[string]string{"file": "main.go"}))
	// Output: Look for faults in main.go <nil>
}

func ExampleResource() {
	sdk.Resource("shop://region", "region", "text/plain", func(c *sdk.Call) (string, error) {
		return c.Config("region"), nil
	})

	host := &sdk.Fake{Config: map[string]string{"region": "north"}}
	fmt.Println(host.Resource("shop://region"))
	// Output: north <nil>
}

func ExampleCall_HTTP() {
	sdk.Tool("weather", "Tell the weather", func(c *sdk.Call, _ struct{}) (string, error) {
		response, err := c.HTTP(sdk.Request{URL: "https://api.example.com/now"})
		return string(response.Body), err
	})

	host := &sdk.Fake{HTTP: func(sdk.Request) (sdk.Response, error) {
		return sdk.Response{Body: []byte("sunny")}, nil
	}}
	reply, err := host.Call("weather", nil)
	fmt.Println(reply.Text, err)
	// Output: sunny <nil>
}
