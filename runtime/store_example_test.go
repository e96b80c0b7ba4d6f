package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
)

func ExampleNode_Backup() {
	node, err := runtime.New(runtime.Config{})
	exitOn(err)
	defer node.Close()

	file, err := os.CreateTemp("", "backup") // only its owner can read it
	exitOn(err)
	defer os.Remove(file.Name())
	ctx := context.Background()
	exitOn(errors.Join(node.Backup(ctx, file), file.Sync(), file.Close()))

	_, err = store.Check(ctx, file.Name())
	fmt.Println("the backup is sound:", err == nil)
	// Output: the backup is sound: true
}
