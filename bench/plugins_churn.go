package main

import (
	"fmt"
	goruntime "runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/runtime"
)

func init() {
	register(suite{
		name:  "plugin-churn",
		about: "500 distinct small plugins added, called and removed",
		order: 53,
		run:   func(b *bench) error { return b.churn(smallestGreeter()) },
	})
}

// churn adds, calls and removes many variants of a module, and reports the memory after each stage.
func (b *bench) churn(module []byte) error {
	dataDir, err := b.tempDir()
	if err != nil {
		return err
	}
	node, err := runtime.New(runtime.Config{DataDir: dataDir})
	if err != nil {
		return err
	}
	b.cleanup(func() { node.Close() })

	count := scaled(b, 500, 4)
	t := b.table(fmt.Sprintf("One node with the default limits, and %d plugins of %s", count, byteSize(len(module))),
		"After", "Took", "Resident", "Go heap", "Compiled in memory", "Instances")
	for _, stage := range []struct {
		name string
		each func(name string) error
	}{
		{"starting", func(string) error { return nil }},
		{"adding", func(name string) error {
			return node.AddPlugin(b.ctx, name, runtime.Plugin{Module: withCustomSection(module, name)})
		}},
		{"calling", func(name string) error {
			result, err := node.Call(b.ctx, name+"/hello", map[string]string{"name": "Ada"})
			return checkGuestReply([]byte(result.Text()), "Hello, Ada", err)
		}},
		{"removing", func(name string) error { return node.Remove(b.ctx, name) }},
	} {
		b.progress("%s", stage.name)
		began := time.Now()
		var group errgroup.Group
		group.SetLimit(goruntime.GOMAXPROCS(0))
		for i := range count {
			group.Go(func() error { return stage.each(fmt.Sprint("p", i)) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		took := time.Since(began)
		heap := liveBytes()
		stats := node.Metrics().Plugins
		resident, err := residentBytes()
		if err != nil {
			return err
		}
		t.row(stage.name, duration(took), byteSize(resident), byteSize(heap), whole(stats.Compiled), whole(stats.Instances))
	}
	b.note("The modules differ in a custom section. Each has its own digest and its own code in memory, and they share it on disk.")
	return nil
}

// withCustomSection returns a module that works the same, and has another digest.
func withCustomSection(module []byte, name string) []byte {
	return slices.Concat(module, []byte("\x00"+sized(sized(name))))
}

// sized puts its length before text of less than 128 bytes.
func sized(text string) string { return string(rune(len(text))) + text }

// smallestGreeter assembles a module like the one that opens docs/plugin-abi.md.
func smallestGreeter() []byte {
	const manifest, greeting = `{"tools":[{"name":"hello","inputSchema":{"type":"object"}}]}`, "Hello, Ada"
	constant := func(n int) string { return "\x41" + string(rune(n)) } // of less than 64
	reply := func(offset int, text string, status int) string {
		return constant(offset) + constant(len(text)) + "\x10\x00" + constant(status)
	}
	const ifOp, otherwise, end = "\x20\x00\x04\x7f", "\x05", "\x0b"
	return []byte("\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x02\x60\x02\x7f\x7f\x00\x60\x02\x7f\x7f\x01\x7f") + // the types of write and call
		"\x02" + sized("\x01"+sized("meshlite_v1")+sized("write")+"\x00\x00") +
		"\x03" + sized("\x01\x01") + // one function
		"\x05" + sized("\x01\x00\x01") + // one page of memory
		"\x07" + sized("\x02"+sized("memory")+"\x02\x00"+sized("call")+"\x00\x01") +
		"\x0a" + sized("\x01"+sized("\x00"+ifOp+reply(len(manifest), greeting, 0)+otherwise+reply(0, manifest, 2)+end+end)) +
		"\x0b" + sized("\x01\x00"+constant(0)+end+sized(manifest+greeting)))
}
