package plugins_test

import (
	"context"
	"fmt"

	"github.com/meshlite/meshlite/plugins"
)

func ExampleHost_Inspect() {
	host, err := plugins.NewHost(plugins.Options{})
	if err != nil {
		panic(err)
	}
	defer host.Close()

	found, err := host.Inspect(context.Background(), plugins.Spec{Path: "../test/compat/testdata/plugin.wasm"})
	if err != nil {
		panic(err)
	}
	fmt.Println("kind:", found.Kind)
	fmt.Println("first tool:", found.Catalogue.Tools[0].Name)
	fmt.Println("needs state:", found.Needs.State, "and hosts:", found.Needs.Hosts)
	// Output:
	// kind: native
	// first tool: tour
	// needs state: true and hosts: [api.example.com]
}
