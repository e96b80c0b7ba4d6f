package tool_test

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/meshlite/meshlite/tool"
)

func ExampleResult_Decode() {
	result := tool.Structured(json.RawMessage(`{"sum":5}`))

	var reply struct{ Sum int }
	err := result.Decode(&reply)
	fmt.Println(reply.Sum, err)
	// Output: 5 <nil>
}

func ExampleErrorf() {
	// NotRun tells the caller that it is safe to call again.
	err := tool.Errorf(tool.Unavailable, tool.NotRun, "reach the database: %w", io.EOF)

	fmt.Println(tool.CodeOf(fmt.Errorf("look up a user: %w", err)), err.Outcome)
	// Output: unavailable not_run
}

func ExampleMatch() {
	fmt.Println(tool.Match("fs/read_*", "fs/read_file"))
	fmt.Println(tool.Match("*/read_file", "laptop/fs/read_file"))
	fmt.Println(tool.Match("laptop/**", "laptop/fs/read_file"))
	// Output:
	// true
	// false
	// true
}
