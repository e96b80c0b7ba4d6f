package plugins_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime"
)

func ExampleBuild() {
	dir, err := os.MkdirTemp("", "plugin")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	out := filepath.Join(dir, "notes.wasm")
	if err := plugins.Build(context.Background(), "../examples/plugins/notes", out); err != nil {
		panic(err)
	}
	module, err := os.ReadFile(out)
	fmt.Printf("%q %v\n", module[:4], err)
	// Output: "\x00asm" <nil>
}

func ExampleKits() {
	fmt.Println(fs.Glob(plugins.Kits(), "c/mesh*"))
	// Output: [c/meshlite.h] <nil>
}

func ExampleInspection() {
	node, err := runtime.New(runtime.Config{})
	if err != nil {
		panic(err)
	}
	defer node.Close()

	found, err := node.InspectPlugin(context.Background(), runtime.Plugin{Path: "../test/compat/testdata/plugin.wasm"})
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
