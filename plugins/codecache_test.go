package plugins_test

import (
	"crypto/rand"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/tool"
)

// withCustomSection returns a module that works the same, and has another digest.
func withCustomSection(module []byte, content string) []byte {
	return slices.Concat(module, []byte{0}, sized(string(sized("note"))+content))
}

func TestInstalledPluginsAreNeverCompiledAgain(t *testing.T) {
	t.Parallel()
	// The modules alone overfill the disk cache, and the memory holds the code of three.
	limits := tool.Limits{PluginTotalMemory: 8 * tool.MiB, PluginDiskCache: 50 * tool.KiB}
	options := plugins.Options{CacheDir: t.TempDir(), Limits: limits}
	var modules [][]byte
	for i := range 12 {
		modules = append(modules, withCustomSection(replying(0, strconv.Itoa(i)).bytes(), strings.Repeat(rand.Text(), 400)))
	}
	install := func(host *plugins.Host) (all []*testPlugin) {
		for _, module := range modules {
			all = append(all, start(t, host, plugins.Spec{Module: module}))
		}
		return all
	}
	callAll := func(all []*testPlugin) {
		for i, plugin := range all {
			plugin.want(strconv.Itoa(i))
		}
	}

	host := newHost(t, options)
	all := install(host)
	defer host.BlockCompiling()()
	callAll(all)

	restarted := newHost(t, options)
	defer restarted.BlockCompiling()()
	all = install(restarted)
	if stats := restarted.Stats(); stats.Compiled != 0 {
		t.Errorf("listing the tools after a restart loaded code: %+v", stats)
	}
	callAll(all)
}

func TestModulesWithTheSameCodeAreCompiledOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	host := newHost(t, plugins.Options{CacheDir: dir})
	module := replying(0, "hello").bytes()
	start(t, host, plugins.Spec{Module: module})
	defer host.BlockCompiling()()
	start(t, host, plugins.Spec{Module: withCustomSection(module, "another build")}).want("hello")

	left, err := filepath.Glob(filepath.Join(dir, "code-*", "*"))
	must(t, err)
	if len(left) != 1 || filepath.Ext(left[0]) != ".zst" {
		t.Errorf("the cache has the code %q, want one compressed file", left)
	}
}
