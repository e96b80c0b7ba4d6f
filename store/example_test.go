package store_test

import (
	"context"
	"fmt"
	"os"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	file, err := store.Open(store.Path(dir))
	if err != nil {
		panic(err)
	}
	defer file.Close()

	// Version 0 means that the key is absent, so only the first batch applies.
	ctx := context.Background()
	for _, owner := range []string{"Ada", "Bob"} {
		_, err := file.Apply(ctx, store.Batch{
			If:  []store.Condition{{Key: "owner", Version: 0}},
			Put: []store.Put{{Key: "owner", Value: []byte(owner)}},
		})
		if tool.CodeOf(err) == tool.Conflict {
			fmt.Println(owner, "came too late")
		}
	}
	entry, err := file.Get(ctx, "owner")
	fmt.Println(string(entry.Value), err)
	// Output:
	// Bob came too late
	// Ada <nil>
}
