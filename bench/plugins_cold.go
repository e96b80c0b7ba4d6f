package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func init() {
	// Compiling 500 plugins takes about eight minutes on two cores.
	register(suite{name: "plugin-cold", about: "500 distinct Go plugins", order: 54, onRequest: true, run: benchColdCalls})
}

// firstNumber is the constant in testdata/numbered.
const firstNumber = 0x5eed_5eed_0000_0000

// numberInstruction returns the instruction i64.const for a plugin's number. That fills 63 bits, so its
// signed encoding is its unsigned one with a tenth byte for the sign.
func numberInstruction(i int) []byte {
	instruction := binary.AppendUvarint([]byte{0x42}, firstNumber+uint64(i))
	instruction[len(instruction)-1] |= 0x80
	return append(instruction, 0)
}

// numberedPlugins installs and calls variants of one module, which differ in an instruction.
type numberedPlugins struct {
	*bench
	module []byte
	node   *runtime.Node
}

func (p *numberedPlugins) install(i int) error {
	variant := bytes.Replace(p.module, numberInstruction(0), numberInstruction(i), 1)
	return p.node.AddPlugin(p.ctx, fmt.Sprint("p", i), runtime.Plugin{Module: variant})
}

// installAll installs the plugins from first to before end, with every processor.
func (p *numberedPlugins) installAll(first, end int) error {
	var group errgroup.Group
	group.SetLimit(goruntime.GOMAXPROCS(0))
	for i := first; i < end; i++ {
		group.Go(func() error { return p.install(i) })
	}
	return group.Wait()
}

// call checks that the plugin answers with its own number, and so runs its own code.
func (p *numberedPlugins) call(i int) error {
	result, err := p.node.Call(p.ctx, fmt.Sprintf("p%d/number", i), nil)
	return checkGuestReply([]byte(result.Text()), strconv.Itoa(firstNumber+i), err)
}

// timeEach does something for each step-th plugin below end, one at a time.
func timeEach(end, step int, do func(i int) error) (times []time.Duration, err error) {
	for i := 0; i < end; i += step {
		began := time.Now()
		if err := do(i); err != nil {
			return nil, err
		}
		times = append(times, time.Since(began))
	}
	return times, nil
}

// benchColdCalls times calls to installed plugins whose code has left memory, beside cold compiles.
func benchColdCalls(b *bench) error {
	module, err := b.buildGuest("numbered")
	if err != nil {
		return err
	}
	dataDir, err := b.tempDir()
	if err != nil {
		return err
	}
	count := 500
	var limits tool.Limits
	if b.quick {
		count = 3
		limits.PluginTotalMemory = 256 * tool.MiB // This holds the code of one plugin.
	}
	config := runtime.Config{DataDir: dataDir, Limits: limits}
	p := &numberedPlugins{bench: b, module: module}
	p.node, err = runtime.New(config)
	if err != nil {
		return err
	}
	b.cleanup(func() { p.node.Close() })

	b.progress("compiling %d plugins", count)
	timedCompiles := scaled(b, 5, 1)
	compiles, err := timeEach(timedCompiles, 1, func(i int) error {
		if err := p.install(i); err != nil {
			return err
		}
		return p.call(i)
	})
	if err != nil {
		return err
	}
	if err := p.installAll(timedCompiles, count); err != nil {
		return err
	}

	// The plugins are called in the order of their last use, so each is the longest out of memory.
	b.progress("calling")
	calls, err := timeEach(count, 1, p.call)
	if err != nil {
		return err
	}
	inMemory := p.node.Metrics().Plugins.Compiled
	if inMemory > count/2 {
		return fmt.Errorf("the code of %d plugins is in memory, so the calls did not all load theirs", inMemory)
	}
	resident, err := residentBytes()
	if err != nil {
		return err
	}

	b.progress("restarting")
	if err := p.node.Close(); err != nil {
		return err
	}
	restarted, err := runtime.New(config)
	if err != nil {
		return err
	}
	p.node = restarted
	if err := p.installAll(0, count); err != nil {
		return err
	}
	afterRestart, err := timeEach(count, max(1, count/25), p.call)
	if err != nil {
		return err
	}

	t := b.table(fmt.Sprintf("One node with %d plugins of %s, and one caller", count, byteSize(len(module))), "", "Median", "Slowest")
	t.row("Adding a new plugin, and its first call", duration(median(compiles)), duration(percentile(compiles, 1)))
	t.row("A call to one that is not in memory", duration(median(calls)), duration(percentile(calls, 1)))
	t.row("The same after a restart", duration(median(afterRestart)), duration(percentile(afterRestart, 1)))
	onDisk := func(pattern string) string {
		return byteSize(sizeOfFolders(filepath.Join(dataDir, "plugins", pattern)))
	}
	b.table("What the node holds", "Resident", "Compiled in memory", "Modules on disk", "Code on disk").
		row(byteSize(resident), whole(inMemory), onDisk("module-*"), onDisk("code-*"))
	b.atLeast("A cold compile over a call that loads, medians", float64(median(compiles))/float64(median(calls)), 5)
	b.atLeast("The same over the calls' p99", float64(median(compiles))/float64(percentile(calls, 0.99)), 5)
	return nil
}

// sizeOfFolders adds up the files in the folders that match a pattern, as far as it can read them.
func sizeOfFolders(pattern string) (size int64) {
	folders, _ := filepath.Glob(pattern)
	for _, folder := range folders {
		_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				size += info.Size()
			}
			return nil
		})
	}
	return size
}
