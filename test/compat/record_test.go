package compat_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/oauthtest"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A file in testdata is never written again, since it stands for what users have.
var record = flag.Bool("record", false, "write the files that testdata lacks, before testing them; needs clang")

func mustRecord(path string) bool {
	_, err := os.Stat(path)
	return *record && errors.Is(err, fs.ErrNotExist)
}

// century keeps what the stores hold from expiring.
const century = 100 * 365 * 24 * time.Hour

var lastingLimits = tool.Limits{Retention: century, TaskTimeout: century}

// recordedFacts are what the nodes said while their stores were made. The secrets open nothing else.
type recordedFacts struct {
	HubKey          string `json:"hubKey"`
	LaptopKey       string `json:"laptopKey"`
	Token           string `json:"token"`
	Invite          string `json:"invite"`
	CancelledInvite string `json:"cancelledInvite"`
	API             string `json:"api"`
	AccessToken     string `json:"accessToken"`
	RefreshToken    string `json:"refreshToken"`
	// Tasks has ids, by what became of each.
	Tasks map[string]string `json:"tasks"`
}

// recordPlugin builds NAME.wasm from NAME.c.
func recordPlugin(t *testing.T, name string) {
	clang := exec.Command("clang", "--target=wasm32", "-std=gnu2x", "-Os", "-Wall", "-nostdlib", "-fno-builtin",
		"-Wl,--no-entry,--strip-all", "-o", name+".wasm", name+".c")
	clang.Dir = "testdata"
	clang.Stderr = t.Output()
	testkit.Must(t, clang.Run())
	testkit.Must(t, os.Chmod("testdata/"+name+".wasm", 0o644))
}

// A recording is the data folders of three nodes: "hub", its peer "laptop", and "former", which
// the hub has removed. Between them they hold every kind of record.
type recording struct {
	recordedFacts
	dirs map[string]string
}

func makeStores(t *testing.T) *recording {
	r := &recording{dirs: map[string]string{"hub": t.TempDir(), "laptop": t.TempDir(), "former": t.TempDir()}}
	upstream := startUpstream(t, making, "")
	upstream.WithLock(func() { upstream.Lifetime = 0 }) // no expiry
	hub, address := startHub(t, r.dirs["hub"], upstream)
	r.HubKey = hub.MeshKey()
	r.API = upstream.URL
	r.Tasks = map[string]string{}
	r.addFinishedWork(t, hub)
	r.addCredentials(t, hub, upstream)
	r.addCallersCredentials(t, hub, upstream)
	r.addSession(t, hub)
	addPinAndCutResult(t, hub)
	addTenant(t, hub)
	r.addPeers(t, hub, address)
	testkit.Must(t, hub.Close()) // writes the journal
	r.addUnfinishedWork(t, upstream)
	r.addExpiredWork(t)
	return r
}

func (r *recording) startTask(t *testing.T, hub *runtime.Node, name, address string, args any, options ...runtime.CallOption) {
	task, err := hub.StartTask(t.Context(), address, args, options...)
	testkit.Must(t, err)
	r.Tasks[name] = task.ID
}

func (r *recording) addFinishedWork(t *testing.T, hub *runtime.Node) {
	nodetest.CallText(t, hub, "fixture/keep", map[string]string{"note": "from the first release"})
	nodetest.CallText(t, hub, "clock/time", nil, runtime.WithIdempotencyKey("once"))
	r.startTask(t, hub, "completed", "clock/time", nil)
	awaitTask(t, hub, r.Tasks["completed"])

	brief := runtime.WithTimeout(time.Second)
	r.startTask(t, hub, "failed", "clock/wait", nil, brief)
	_, err := hub.Call(t.Context(), "clock/wait", nil, brief, runtime.WithIdempotencyKey("failed"))
	wantEqual(t, "a keyed call that waits", tool.CodeOf(err), tool.Timeout)
	awaitTask(t, hub, r.Tasks["failed"])
	r.startTask(t, hub, "cancelled", "clock/wait", nil)
	testkit.Must(t, hub.CancelTask(t.Context(), r.Tasks["cancelled"]))
}

func (r *recording) addCredentials(t *testing.T, hub *runtime.Node, upstream *upstreamServer) {
	var err error
	r.Token, err = hub.CreateToken(t.Context(), "ci", runtime.TokenOptions{Allow: []string{"clock/*"}, Lifetime: century})
	testkit.Must(t, err)
	testkit.Must(t, hub.SetAccess([]runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"clock/*"}, Rate: "5/d"}}))
	nodetest.CallText(t, hub, "clock/time", nil, runtime.As("user:ada"))
	address, err := hub.StartLogin(t.Context(), "api", "")
	testkit.Must(t, err)
	redirected, err := oauthtest.Browse(address)
	testkit.Must(t, err)
	testkit.Must(t, hub.FinishLogin(t.Context(), "api", redirected))
	upstream.WithLock(func() {
		r.AccessToken = upstream.Access
		r.RefreshToken = upstream.Refresh
		upstream.RequiredScope = "write"
	})
	_, err = hub.Call(t.Context(), "api/clock__time", nil)
	wantEqual(t, "a call that lacks a scope", tool.CodeOf(err), tool.Denied)
	upstream.WithLock(func() { upstream.RequiredScope = "read" })
}

func addPinAndCutResult(t *testing.T, hub *runtime.Node) {
	catalogue := tool.Catalogue{Tools: nodetest.Items("name", `{"name":"read"}`)}
	source := nodetest.FixedSource{Catalogue: catalogue, Handler: nodetest.Says(strings.Repeat("a long text ", 100))}
	testkit.Must(t, hub.AddSource(t.Context(), "files", source, tool.Settings{Pin: true, MaxResult: tool.KiB}))
	nodetest.CallText(t, hub, "files/read", nil, runtime.As(tool.Local))
}

// addCallersCredentials leaves an identity with a secret, a login, and another login under way.
func (r *recording) addCallersCredentials(t *testing.T, hub *runtime.Node, upstream *upstreamServer) {
	ctx := t.Context()
	testkit.Must(t, hub.AddServer(ctx, "own", runtime.Server{URL: upstream.URL + "/mcp", Credentials: "caller"}))
	credentials := hub.Credentials("own", "token:ci")
	testkit.Must(t, credentials.SetSecret(ctx, "KEY", "from an earlier release"))
	address, err := credentials.StartLogin(ctx, "")
	testkit.Must(t, err)
	redirected, err := oauthtest.Browse(address)
	testkit.Must(t, err)
	testkit.Must(t, credentials.FinishLogin(ctx, redirected))
	_, err = credentials.StartLogin(ctx, "")
	testkit.Must(t, err)
	testkit.Must(t, hub.Remove(ctx, "own"))
	// The server knows one login at a time.
	upstream.WithLock(func() {
		upstream.Access = r.AccessToken
		upstream.Refresh = r.RefreshToken
	})
}

func (r *recording) addSession(t *testing.T, hub *runtime.Node) {
	server := httptest.NewServer(hub.Handler())
	defer server.Close()
	initialize := nodetest.NewClient(t, nodetest.Legacy, "").FormatInitialize()
	response := nodetest.Post(t, server.URL, initialize, "Authorization", "Bearer "+r.Token)
	wantEqual(t, "the status of initialize", response.StatusCode, http.StatusOK)
}

// addTenant gives the hub a tenant whose next work is far off.
func addTenant(t *testing.T, hub *runtime.Node) {
	tenant, err := hub.Tenant(t.Context(), "acme", runtime.TenantOptions{})
	testkit.Must(t, err)
	testkit.Must(t, tenant.SetSchedule(t.Context(), "rare", runtime.Schedule{Cron: "0 0 29 2 *", Call: "a/b"}))
}

func (r *recording) addPeers(t *testing.T, hub *runtime.Node, address string) {
	ctx := t.Context()
	enrol := func(name string) (*runtime.Node, string) {
		joiner := startJoiner(t, name, r.dirs[name], address)
		invite, err := hub.Invite(ctx, runtime.InviteOptions{Lifetime: century, Uses: 2})
		testkit.Must(t, err)
		_, err = joiner.Join(ctx, invite)
		testkit.Must(t, err)
		return joiner, invite
	}
	var laptop, former *runtime.Node
	laptop, r.Invite = enrol("laptop")
	r.LaptopKey = laptop.MeshKey()
	_, body := postModern(t, laptop, "", "tools/call", "hub__api__clock__time", `"name":"hub__api__clock__time",`)
	var reply struct{ Result struct{ TaskID string } }
	if err := json.Unmarshal([]byte(body), &reply); err != nil || reply.Result.TaskID == "" {
		t.Fatalf("the hub made no task for the laptop: %s", body)
	}
	r.Tasks["elsewhere"] = awaitTask(t, laptop, reply.Result.TaskID).ID
	testkit.Must(t, laptop.Close())

	former, r.CancelledInvite = enrol("former")
	_, err := former.CreateToken(ctx, "last", runtime.TokenOptions{})
	testkit.Must(t, err)
	testkit.Must(t, former.RevokeToken(ctx, "last"))
	testkit.Must(t, former.Close())
	testkit.Must(t, hub.RemovePeer(ctx, "former"))
}

// addUnfinishedWork leaves the hub's store as a crash would, by way of a backup.
func (r *recording) addUnfinishedWork(t *testing.T, upstream *upstreamServer) {
	hub, _ := startHub(t, r.dirs["hub"], upstream)
	r.startTask(t, hub, "interrupted", "clock/wait", signalsStart)
	r.startTask(t, hub, "retried", "api/clock__wait", signalsStart)
	r.startTask(t, hub, "expired", "clock/wait", signalsStart)
	r.startTask(t, hub, "asking", "clock/wait", asksQuestion)
	wantEqual(t, "the task that asks", awaitTask(t, hub, r.Tasks["asking"]).Status, runtime.TaskInputRequired)
	var keyed sync.WaitGroup
	defer keyed.Wait()
	keyed.Go(func() {
		_, _ = hub.Call(t.Context(), "clock/wait", signalsStart, runtime.WithIdempotencyKey("interrupted")) // it is cut off below
	})
	testkit.Eventually(t, "the calls to begin", func() bool { return len(upstream.began) == 4 })
	r.dirs["hub"] = backUp(t, hub)
	nodetest.StopAtOnce(t, hub)
}

// addExpiredWork uses a node that does no upkeep. Its cancellation also leaves a signal for the incarnation that had the task.
func (r *recording) addExpiredWork(t *testing.T) {
	hub := nodetest.New(t, runtime.Config{
		Name:      "hub",
		DataDir:   r.dirs["hub"],
		Transient: true,
		Limits:    tool.Limits{Retention: time.Millisecond},
	})
	addClock(t, hub, making, nil)
	testkit.Must(t, hub.CancelTask(t.Context(), r.Tasks["expired"]))
	nodetest.CallText(t, hub, "clock/time", nil, runtime.WithIdempotencyKey("expired"))
	testkit.Must(t, hub.Close())
}

func awaitTask(t *testing.T, node *runtime.Node, id string) runtime.Task {
	t.Helper()
	task, err := node.WaitTask(t.Context(), id)
	testkit.Must(t, err)
	return task
}

// backUp returns a data folder with a copy of a running node's store.
func backUp(t *testing.T, node *runtime.Node) string {
	var file bytes.Buffer
	testkit.Must(t, node.Backup(t.Context(), &file))
	dataDir := t.TempDir()
	testkit.Must(t, os.WriteFile(store.Path(dataDir), file.Bytes(), 0o600))
	return dataDir
}

func packStore(t *testing.T, dataDir, name string) {
	file, err := os.ReadFile(store.Path(dataDir))
	testkit.Must(t, err)
	packFile(t, file, name+".db")
}

func packFile(t *testing.T, file []byte, name string) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(file)
	testkit.Must(t, err)
	testkit.Must(t, w.Close())
	testkit.Must(t, os.WriteFile("testdata/"+name+".gz", packed.Bytes(), 0o644))
}

// unpackStore returns a data folder with the recorded store of the named node.
func unpackStore(t *testing.T, name string) string {
	dataDir := t.TempDir()
	testkit.Must(t, os.WriteFile(store.Path(dataDir), unpackFile(t, name+".db"), 0o600))
	return dataDir
}

func unpackFile(t *testing.T, name string) []byte {
	packed, err := os.ReadFile("testdata/" + name + ".gz")
	testkit.Must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	testkit.Must(t, err)
	file, err := io.ReadAll(r)
	testkit.Must(t, err)
	return file
}

func readFacts(t *testing.T) (known recordedFacts) {
	text, err := os.ReadFile("testdata/facts.json")
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(text, &known))
	return known
}
