//go:build outside

package js_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// The recorded bundle is never written again, since it stands for the modules that users have built.
var record = flag.Bool("record", false, "write the recorded bundle if it is missing, before testing it")

// recordedBundle is a built module less its engine: the section that has the plugin and that release's kit.
const recordedBundle = "../compat/testdata/kit.bundle.gz"

const recordedSource = `
import { cache, caller, callTool, config, log, progress, secret, state, tool, waitSignal } from "meshlite";

tool("count", {}, async () => {
  const count = ((await state.get("count")) ?? 0) + 1;
  await state.put("count", count);
  return String(count);
});

tool("tour", {}, async () => {
  console.log("printed");
  log("info", "logged");
  progress(1, 2);
  await cache.put("key", "cached");
  await new Promise((resolve) => setTimeout(resolve, 1));
  return [
    await cache.get("key"),
    config("name"),
    secret("key"),
    caller().identity,
    new URL("../b?c=d e", "https://example.com/x/a").href,
    new TextDecoder().decode(new TextEncoder().encode("é")),
    structuredClone({ list: [7] }).list[0],
    crypto.randomUUID().length,
    await fetch("http://ungranted.invalid/").catch((error) => error.cause.code),
  ].join("|");
});

tool("run", { durable: true }, async () => {
  const drawn = Math.random();
  await state.put("drawn", drawn);
  const replies = await Promise.all([callTool("text/hello"), callTool("text/hello", { drawn })]);
  const sent = await waitSignal("go");
  return [...replies.map((reply) => reply.text), sent, drawn === (await state.get("drawn"))].join("|");
});
`

func recordBundle(t *testing.T, engine []byte) {
	module, err := js.NewBundler(enginePath(t)).Bundle(t.Context(), writeFiles(t, map[string]string{"index.ts": recordedSource}))
	testkit.Must(t, err)
	section, found := bytes.CutPrefix(module, engine)
	if !found {
		t.Fatal("the module does not start with the engine")
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(section)
	testkit.Must(t, err)
	testkit.Must(t, w.Close())
	testkit.Must(t, os.WriteFile(recordedBundle, packed.Bytes(), 0o644))
}

// recordedModule joins the recorded bundle to the installed engine.
func recordedModule(t *testing.T) []byte {
	engine, err := os.ReadFile(enginePath(t))
	testkit.Must(t, err)
	if _, err := os.Stat(recordedBundle); *record && errors.Is(err, fs.ErrNotExist) {
		recordBundle(t, engine)
	}
	packed, err := os.ReadFile(recordedBundle)
	testkit.Must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	testkit.Must(t, err)
	section, err := io.ReadAll(r)
	testkit.Must(t, err)
	return slices.Concat(engine, section)
}

func TestARecordedBundleStillRuns(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	plugin := runtime.Plugin{
		Module:  recordedModule(t),
		Config:  map[string]string{"name": "ada"},
		Secrets: map[string]runtime.Secret{"key": {Value: "open sesame"}},
		Allow:   runtime.Allow{State: true, Tools: []string{"text/hello"}},
	}
	dataDir := warmDataDir(t)
	start := func() *runtime.Node {
		node := nodetest.New(t, runtime.Config{DataDir: dataDir})
		nodetest.AddHandler(t, node, "text/hello", nodetest.Says("hello"))
		testkit.Must(t, node.AddPlugin(ctx, "kit", plugin))
		return node
	}
	want := func(what, got, wanted string) {
		t.Helper()
		if got != wanted {
			t.Errorf("%s gave %q, want %q", what, got, wanted)
		}
	}

	node := start()
	want("the first count", nodetest.CallText(t, node, "kit/count", nil), "1")
	want("the tour", nodetest.CallText(t, node, "kit/tour", nil), "cached|ada|open sesame|program|https://example.com/b?c=d%20e|é|7|36|denied")
	run, err := node.StartTask(ctx, "kit/run", nil)
	testkit.Must(t, err)
	testkit.Eventually(t, "the run to wait", func() bool {
		run, err = node.Task(ctx, run.ID)
		testkit.Must(t, err)
		return strings.Contains(run.Message, "the signal go")
	})
	testkit.Must(t, node.Close())

	node = start()
	want("the second count", nodetest.CallText(t, node, "kit/count", nil), "2")
	testkit.Must(t, node.SignalTask(ctx, run.ID, "go", "sent"))
	run, err = node.WaitTask(ctx, run.ID)
	testkit.Must(t, err)
	result, err := run.Reply()
	testkit.Must(t, err)
	want("the run", result.Text(), "hello|hello|sent|true")
}
