package main

// This file measures npm packages in the sandbox: a plugin that uses zod, and a published server.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
	meshlite "github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// bundleMarkdown returns the module of examples/plugins/markdown. A mark makes it a module of its own,
// which shares no snapshot with any other.
func (b *bench) bundleMarkdown(bundler *plugins.Bundler, modules string, mark int) ([]byte, error) {
	root, rootErr := repository()
	dir, dirErr := b.tempDir()
	source, readErr := os.ReadFile(filepath.Join(root, "examples", "plugins", "markdown", "index.ts"))
	if err := errors.Join(rootErr, dirErr, readErr); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "index.ts")
	writeErr := os.WriteFile(path, fmt.Appendf(source, "\nObject.assign(globalThis, { mark: %d });\n", mark), 0o600)
	linkErr := os.Symlink(modules, filepath.Join(dir, "node_modules"))
	if err := errors.Join(writeErr, linkErr); err != nil {
		return nil, err
	}
	return bundler.Bundle(b.ctx, path)
}

func (b *bench) zodInstances(modules, engine string) error {
	bundler := js.NewBundler(engine)
	host, err := plugins.NewHost(plugins.Options{})
	if err != nil {
		return err
	}
	b.cleanup(func() { host.Close() })
	render := func(plugin *plugins.Plugin) error {
		result, err := hostedPlugin{plugin: plugin}.call(b.ctx, &tool.Call{Name: "render", Arguments: []byte(`{"markdown":""}`)})
		if err == nil && result.IsError {
			err = errors.New(result.Text())
		}
		return err
	}
	// load returns a new plugin, and the time from its start to its first answer.
	mark := 0
	load := func(fresh bool) (*plugins.Plugin, time.Duration, error) {
		mark++
		module, err := b.bundleMarkdown(bundler, modules, mark)
		if err != nil {
			return nil, 0, err
		}
		plugin, err := host.NewPlugin("markdown", plugins.Spec{Module: module, Fresh: fresh})
		if err != nil {
			return nil, 0, err
		}
		b.cleanup(func() { _ = plugin.Stop() }) // Only an MCP server can end by itself.
		took, err := timed(func() error {
			if err := plugin.Start(b.ctx); err != nil {
				return err
			}
			return render(plugin)
		})
		return plugin, took, err
	}

	// This one also compiles the engine, and keeps it in memory for the others.
	fresh, _, err := load(true)
	if err != nil {
		return err
	}
	samples, err := interleave(b, "instances of the zod plugin", b.rounds,
		func() (time.Duration, error) {
			f, err := b.load(rival{"a new instance", func(context.Context, int) error { return render(fresh) }}, 1, b.turn)
			return f.p50, err
		},
		func() (took time.Duration, err error) {
			err = b.scoped(func() error {
				_, took, err = load(false)
				return err
			})
			return took, err
		})
	if err != nil {
		return err
	}
	instance, loading := median(samples[0]), median(samples[1])
	b.table("The zod plugin, to the answer of a small call", "A new instance", "Loading its bundle").row(duration(instance), duration(loading))
	b.atLeast("Loading the zod plugin over a new instance", float64(loading)/float64(instance), 20)
	return nil
}

// serverMemory adds server-memory to a node twice: in the sandbox, and as a child under Node.
func (b *bench) serverMemory(node *meshlite.Node, modules string) error {
	const entities = 100
	dir, err := b.tempDir()
	if err != nil {
		return err
	}
	var graph []byte
	for i := range entities {
		graph = fmt.Appendf(graph, `{"type":"entity","name":"entity-%d","entityType":"thing","observations":["the quick brown fox"]}`+"\n", i)
	}
	file := filepath.Join(dir, "memory.jsonl")
	if err := os.WriteFile(file, graph, 0o600); err != nil {
		return err
	}
	entry := filepath.Join(modules, "@modelcontextprotocol", "server-memory", "dist", "index.js")
	pidFile := filepath.Join(dir, "pid")

	before, err := residentBytes()
	if err != nil {
		return err
	}
	b.progress("starting server-memory")
	pluginErr := node.AddPlugin(b.ctx, "here", meshlite.Plugin{
		Path:   entry,
		Config: map[string]string{"MEMORY_FILE_PATH": "/data/memory.jsonl"},
		Allow:  meshlite.Allow{Paths: map[string]string{"/data": "rw:" + dir}},
	})
	childErr := node.AddServer(b.ctx, "child", meshlite.Server{
		Command: "sh",
		Args:    []string{"-c", `echo $$ >"$0" && exec node "$1"`, pidFile, entry},
		Env:     map[string]string{"MEMORY_FILE_PATH": file},
	})
	if err := errors.Join(pluginErr, childErr); err != nil {
		return err
	}
	search := func(name, source string) rival {
		return rival{name, func(ctx context.Context, _ int) error {
			result, err := node.Call(ctx, source+"/search_nodes", map[string]string{"query": "entity-42"})
			if err == nil && strings.Count(result.Text(), "entity-42") != 1 {
				err = fmt.Errorf("the search gave %.200s", result.JSON)
			}
			return err
		}}
	}
	figures, err := b.race("server-memory", 1, search("meshlite's sandbox", "here"), search("Node", "child"))
	if err != nil {
		return err
	}
	after, ownErr := residentBytes()
	child, childErr := residentBytesOf(pidFile)
	if err := errors.Join(ownErr, childErr); err != nil {
		return err
	}
	t := b.table("server-memory", "Run by", "Resident memory", "Time for search_nodes")
	for i, resident := range []int64{after - before, child} {
		t.row(figures[i].name, byteSize(resident), duration(figures[i].p50))
	}
	return nil
}

// residentBytesOf is residentBytes for the process whose id is in a file.
func residentBytesOf(pidFile string) (int64, error) {
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, err
	}
	other := process{Cmd: &exec.Cmd{Process: &os.Process{Pid: pid}}}
	return other.memory("VmRSS")
}
