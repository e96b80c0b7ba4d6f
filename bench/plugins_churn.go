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
	register(suite{name: "plugin-churn", about: "500 distinct Go plugins added, called and removed", order: 53, onRequest: true, run: pluginChurn})
}

// pluginChurn compiles every plugin, and so takes minutes.
func pluginChurn(b *bench) error {
	module, err := b.buildGuest("echo")
	if err != nil {
		return err
	}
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
			result, err := node.Call(b.ctx, name+"/hello", map[string]string{"name": name})
			return checkGuestReply([]byte(result.Text()), "Hello, "+name, err)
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
		took, heap, stats := time.Since(began), liveBytes(), node.PluginStats()
		resident, err := residentBytes()
		if err != nil {
			return err
		}
		t.row(stage.name, duration(took), byteSize(resident), byteSize(heap), whole(stats.Compiled), whole(stats.Instances))
	}
	b.note("The modules differ in a custom section. Each has its own digest, and so its own compilation and cache entry.")
	return nil
}

// withCustomSection appends an empty section with a short name.
func withCustomSection(module []byte, name string) []byte {
	return slices.Concat(module, []byte{0, byte(1 + len(name)), byte(len(name))}, []byte(name))
}
