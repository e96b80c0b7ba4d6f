// Package compat_test uses the files in testdata, which the first release made. Later ones must keep them working.
package compat_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

var record = flag.Bool("record", false, "write the files in testdata again, before testing them; needs clang")

// century keeps what the stores hold from expiring.
const century = 100 * 365 * 24 * time.Hour

// facts are what the nodes said while their stores were made. The secrets open nothing else.
type facts struct {
	HubKey    string `json:"hubKey"`
	LaptopKey string `json:"laptopKey"`
	Token     string `json:"token"`
	Invite    string `json:"invite"`
	Task      string `json:"task"`
}

// recordPlugin builds plugin.wasm.
func recordPlugin(t *testing.T) {
	clang := exec.Command("clang", "--target=wasm32", "-std=gnu2x", "-Os", "-Wall", "-nostdlib", "-fno-builtin",
		"-Wl,--no-entry,--strip-all", "-o", "plugin.wasm", "plugin.c")
	clang.Dir, clang.Stderr = "testdata", t.Output()
	must(t, clang.Run())
	must(t, os.Chmod(pluginPath, 0o644))
}

// recordStores gives the node "hub" one of everything that a store keeps, and has "laptop" join it.
func recordStores(t *testing.T) {
	ctx, hubDir, laptopDir := t.Context(), t.TempDir(), t.TempDir()
	hub, address := startHub(t, hubDir, "then")
	laptop := startGuest(t, "laptop", laptopDir, address)
	known := facts{HubKey: hub.MeshKey(), LaptopKey: laptop.MeshKey()}

	var err error
	known.Invite, err = hub.Invite(ctx, runtime.InviteOptions{Lifetime: century, Uses: 2})
	must(t, err)
	_, err = laptop.Join(ctx, known.Invite)
	must(t, err)
	known.Token, err = hub.CreateToken(ctx, "ci", runtime.TokenOptions{Allow: []string{"clock/*"}})
	must(t, err)
	call(t, hub, "fixture/keep", map[string]string{"note": "from the first release"})
	call(t, hub, "clock/time", nil, runtime.WithIdempotencyKey("once"))
	task, err := hub.StartTask(ctx, "clock/time", nil)
	must(t, err)
	_, err = hub.WaitTask(ctx, task.ID)
	must(t, err)
	known.Task = task.ID

	must(t, laptop.Close())
	must(t, hub.Close())
	packStore(t, hubDir, "hub")
	packStore(t, laptopDir, "laptop")
	text, err := json.MarshalIndent(known, "", "  ")
	must(t, err)
	must(t, os.WriteFile("testdata/facts.json", append(text, '\n'), 0o644))
}

func packStore(t *testing.T, dataDir, name string) {
	file, err := os.ReadFile(store.Path(dataDir))
	must(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(file)
	must(t, err)
	must(t, w.Close())
	must(t, os.WriteFile("testdata/"+name+".db.gz", packed.Bytes(), 0o644))
}

// unpackStore returns a data folder with the recorded store of the named node.
func unpackStore(t *testing.T, name string) string {
	packed, err := os.ReadFile("testdata/" + name + ".db.gz")
	must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	file, err := io.ReadAll(r)
	must(t, err)
	dataDir := t.TempDir()
	must(t, os.WriteFile(store.Path(dataDir), file, 0o600))
	return dataDir
}

func readFacts(t *testing.T) (known facts) {
	text, err := os.ReadFile("testdata/facts.json")
	must(t, err)
	must(t, json.Unmarshal(text, &known))
	return known
}

// startHub starts a node whose tool clock/time says when, and returns where it listens for peers.
func startHub(t *testing.T, dataDir, when string) (*runtime.Node, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	hub := newNode(t, runtime.Config{
		Name: "hub", DataDir: dataDir, Limits: tool.Limits{KeepTime: century},
		Mesh: runtime.Mesh{Listener: listener, Advertise: "hub.invalid:7701", Export: []string{"clock/*"}},
	})
	must(t, runtime.AddFunc(hub, "clock/time", "", func(context.Context, struct{}) (string, error) { return when, nil }))
	must(t, hub.AddPlugin(t.Context(), "fixture", runtime.Plugin{Module: readPlugin(t), Allow: runtime.Allow{State: true}}))
	return hub, listener.Addr().String()
}

// startGuest starts a node that finds the hub's advertised address at hubAddress.
func startGuest(t *testing.T, name, dataDir, hubAddress string) *runtime.Node {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "hub.invalid:7701" {
			t.Errorf("%s dials %s", name, address)
		}
		return new(net.Dialer).DialContext(ctx, network, hubAddress)
	}
	return newNode(t, runtime.Config{Name: name, DataDir: dataDir, Mesh: runtime.Mesh{Dial: dial}})
}

func newNode(t *testing.T, cfg runtime.Config) *runtime.Node {
	node, err := runtime.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	return node
}

func call(t *testing.T, node *runtime.Node, address string, args any, options ...runtime.CallOption) string {
	t.Helper()
	result, err := node.Call(t.Context(), address, args, options...)
	must(t, err)
	return result.Text()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
