package tenants_test

// Loading a Go module into a node takes longer than most tests do. This file has two ways around that.

import (
	"encoding/binary"
	"os"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

var common struct {
	mu      sync.Mutex
	users   int
	node    *runtime.Node
	dataDir string
}

// parallelOnCommonHost is t.Parallel for a test that needs no node of its own. Its tenants and tools
// must have names that no other such test uses. The node closes with the last of them.
func parallelOnCommonHost(t *testing.T) *runtime.Node {
	node := joinCommonHost(t) // Parallel tests all wait in t.Parallel, so none leaves before the last has joined.
	t.Parallel()
	return node
}

func joinCommonHost(t *testing.T) *runtime.Node {
	common.mu.Lock()
	defer common.mu.Unlock()
	if common.users == 0 {
		common.dataDir = must(os.MkdirTemp("", "meshlite-tenants-"))
		cfg := runtime.Config{DataDir: common.dataDir}
		nodetest.SharePluginCache(t)(&cfg)
		common.node = must(runtime.New(cfg))
	}
	common.users++
	t.Cleanup(func() {
		common.mu.Lock()
		defer common.mu.Unlock()
		common.users--
		if common.users == 0 {
			testkit.Must(t, common.node.Close())
			testkit.Must(t, os.RemoveAll(common.dataDir))
		}
	})
	return common.node
}

// tiny describes a plugin of a few bytes, whose one tool "plain" says "tiny".
func tiny() runtime.Plugin {
	const (
		manifest = `{"tools":[{"name":"plain","inputSchema":{"type":"object"}}]}`
		result   = "tiny"
	)
	sized := func(data string) string { return string(binary.AppendUvarint(nil, uint64(len(data)))) + data }
	// The operands are below 64, so each is one byte.
	write := func(at, length int) string { return string([]byte{0x41, byte(at), 0x41, byte(length), 0x10, 0}) }
	// This is: if op == 0 { write(manifest); return 2 }; write(result); return 0
	call := "\x00\x20\x00\x45\x04\x40" + write(0, len(manifest)) + "\x41\x02\x0f\x0b" + write(len(manifest), len(result)) + "\x41\x00\x0b"
	return runtime.Plugin{Module: []byte(wasmHeader +
		"\x01" + sized("\x02\x60\x02\x7f\x7f\x00\x60\x02\x7f\x7f\x01\x7f") + // types
		"\x02" + sized("\x01"+sized("meshlite_v1")+sized("write")+"\x00\x00") + // imports
		"\x03" + sized("\x01\x01") + // functions
		"\x05" + sized("\x01\x00\x01") + // memory
		"\x07" + sized("\x02"+sized("memory")+"\x02\x00"+sized("call")+"\x00\x01") + // exports
		"\x0a" + sized("\x01"+sized(call)) + // code
		"\x0b" + sized("\x01\x00\x41\x00\x0b"+sized(manifest+result)))} // data
}
