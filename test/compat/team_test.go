package compat_test

// The recording "team" is an encrypted store with a tenant, and "acme" is that tenant's export.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/oauthtest"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

const (
	teamKey       = "opens only the recorded store"
	callerSecret  = "ada's own secret"
	tenantSecret  = "acme's own secret"
	teamFactsPath = "testdata/team.json"
)

// agentSchedule starts a run that waits, and so skips its ticks until that run is signalled.
var agentSchedule = runtime.Schedule{Every: 100 * time.Millisecond, Call: "agent/run", Arguments: json.RawMessage(`{"user":"ada"}`)}

var agentGrants = runtime.Allow{State: true, Tools: []string{"clock/time"}}

// teamFacts are what the node said while its store was made. The secrets open nothing else.
type teamFacts struct {
	API          string `json:"api"`
	AccessToken  string `json:"accessToken"`
	RefreshToken string `json:"refreshToken"`
	Run          string `json:"run"`
	TenantRun    string `json:"tenantRun"`
	TenantToken  string `json:"tenantToken"`
}

// A teamRecording is a data folder and an export, with their facts.
type teamRecording struct {
	teamFacts
	dataDir string
	export  []byte
}

// startTeamNode starts a node whose pinned tool files/write has the phase as its description.
func startTeamNode(t *testing.T, dataDir string, upstream *upstreamServer) *runtime.Node {
	node := nodetest.New(t, runtime.Config{
		Name:    "team",
		DataDir: dataDir,
		Limits:  lastingLimits,
		Store:   store.Config{EncryptionKey: teamKey},
		Proxy:   http.ProxyURL(upstream.proxy),
		Access:  []runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"own/*"}}},
		Servers: map[string]runtime.Server{"own": {
			URL:         upstream.URL + "/mcp",
			Credentials: "caller",
			Headers:     map[string]string{"X-Key": "${caller:KEY}"},
		}},
	})
	nodetest.AddHandler(t, node, "clock/time", nodetest.Says("noon"))
	testkit.Must(t, node.AddPlugin(t.Context(), "agent", runtime.Plugin{Path: "testdata/agent.wasm", Allow: agentGrants}))
	testkit.Must(t, node.SetSchedule("often", agentSchedule))
	tools := nodetest.Items("name", `{"name":"read"}`, fmt.Sprintf(`{"name":"write","description":%q}`, upstream.when))
	files := nodetest.FixedSource{Catalogue: tool.Catalogue{Tools: tools}, Handler: nodetest.Says("a file")}
	testkit.Must(t, node.AddSource(t.Context(), "files", files, tool.Settings{Pin: true}))
	return node
}

func makeTeam(t *testing.T) teamRecording {
	ctx := t.Context()
	upstream := startUpstream(t, making, "")
	upstream.WithLock(func() { upstream.Lifetime = 0 }) // no expiry
	r := teamRecording{dataDir: t.TempDir()}
	r.API = upstream.URL
	node := startTeamNode(t, r.dataDir, upstream)
	r.Run = awaitWaitingRun(t, node, "")

	credentials := node.Credentials("own", "user:ada")
	testkit.Must(t, credentials.SetSecret(ctx, "KEY", callerSecret))
	address, err := credentials.StartLogin(ctx, "")
	testkit.Must(t, err)
	redirected, err := oauthtest.Browse(address)
	testkit.Must(t, err)
	testkit.Must(t, credentials.FinishLogin(ctx, redirected))
	upstream.WithLock(func() {
		r.AccessToken = upstream.Access
		r.RefreshToken = upstream.Refresh
	})

	tenant := makeTenant(t, node)
	r.TenantRun = awaitWaitingRun(t, tenant, "")
	r.TenantToken, err = tenant.CreateToken(ctx, "ci", runtime.TokenOptions{Allow: []string{"fixture/recall"}, Lifetime: century})
	testkit.Must(t, err)
	var export bytes.Buffer
	testkit.Must(t, tenant.Export(ctx, &export))
	r.export = export.Bytes()
	testkit.Must(t, node.Close())
	return r
}

func makeTenant(t *testing.T, node *runtime.Node) *runtime.Tenant {
	ctx := t.Context()
	tenant, err := node.Tenant(ctx, "acme", runtime.TenantOptions{Share: []string{"clock/*"}, Limits: runtime.TenantLimits{Plugins: 2}})
	testkit.Must(t, err)
	secrets := map[string]runtime.Secret{"key": {Value: tenantSecret}}
	testkit.Must(t, tenant.Install(ctx, "fixture", runtime.Plugin{Module: readPlugin(t), Allow: runtime.Allow{State: true}, Secrets: secrets}))
	_, err = tenant.Call(ctx, "fixture/keep", map[string]string{"note": "acme's"})
	testkit.Must(t, err)
	agent, err := os.ReadFile("testdata/agent.wasm")
	testkit.Must(t, err)
	testkit.Must(t, tenant.Install(ctx, "agent", runtime.Plugin{Module: agent, Allow: agentGrants}))
	testkit.Must(t, tenant.SetSchedule(ctx, "often", agentSchedule))
	return tenant
}

// A taskOwner is a node or a tenant.
type taskOwner interface {
	FindTasks(context.Context, runtime.TaskFilter, ...runtime.CallOption) ([]runtime.Task, error)
	SignalTask(ctx context.Context, id, name string, value any, options ...runtime.CallOption) error
	WaitTask(ctx context.Context, id string, options ...runtime.CallOption) (runtime.Task, error)
}

// awaitWaitingRun returns the id of a run that waits for a signal, other than the run except.
func awaitWaitingRun(t *testing.T, owner taskOwner, except string) (id string) {
	t.Helper()
	testkit.Eventually(t, "the schedule to start a run, and that to wait", func() bool {
		runs, err := owner.FindTasks(t.Context(), runtime.TaskFilter{Address: "agent/run"})
		testkit.Must(t, err)
		for _, run := range runs {
			if run.ID != except && strings.Contains(run.Message, "the signal") {
				id = run.ID
			}
		}
		return id != ""
	})
	return id
}

// wantRunAndScheduleToGoOn finishes the run that a schedule had started, after which it starts another.
func wantRunAndScheduleToGoOn(t *testing.T, owner taskOwner, id string, status func() runtime.Status) {
	t.Helper()
	testkit.Eventually(t, "the schedule to know its last task", func() bool {
		schedules := status().Schedules
		return len(schedules) == 1 && schedules[0].LastTask == id
	})
	testkit.Must(t, owner.SignalTask(t.Context(), id, "early", nil))
	testkit.Must(t, owner.SignalTask(t.Context(), id, "go", nil))
	run, err := owner.WaitTask(t.Context(), id)
	testkit.Must(t, err)
	result, err := run.Reply()
	testkit.Must(t, err)
	wantEqual(t, "the run's result", result.Text(), "kept")
	awaitWaitingRun(t, owner, id)
}

func wantTenantToWork(t *testing.T, tenant *runtime.Tenant, facts teamFacts) {
	t.Helper()
	ctx := t.Context()
	options, err := tenant.Options(ctx)
	testkit.Must(t, err)
	wantEqual(t, "its shares and quota", fmt.Sprint(options.Share, options.Limits.Plugins), "[clock/*] 2")

	server := httptest.NewServer(tenant.Handler())
	defer server.Close()
	client := nodetest.DialHTTP(t, server.URL, nodetest.Modern, "", "Authorization", "Bearer "+facts.TenantToken)
	client.Request("tools/call", `{"name":"fixture__recall"}`).WantText(t, `state_get|{"note":"acme's"}`+"\n")

	// A secret is redacted from errors and logs, but not from a result.
	tour, err := tenant.Call(ctx, "fixture/tour", nil)
	testkit.Must(t, err)
	testkit.WantContains(t, tour.Text(), "secret|"+tenantSecret)

	wantRunAndScheduleToGoOn(t, tenant, facts.TenantRun, func() runtime.Status {
		status, err := tenant.Status(ctx)
		testkit.Must(t, err)
		return status
	})
}

func wantEvents(t *testing.T, events []runtime.Event, wanted ...string) {
	t.Helper()
	var lines []string
	for _, event := range events {
		lines = append(lines, event.Kind+" "+event.Subject)
	}
	testkit.WantContains(t, strings.Join(lines, ", "), wanted...)
}

func wantTeamStoreToWork(t *testing.T, r teamRecording) {
	ctx := t.Context()
	if _, err := runtime.New(runtime.Config{DataDir: r.dataDir}); !errors.Is(err, store.ErrKey) {
		t.Fatalf("starting without the key gave %v", err)
	}
	upstream := startUpstream(t, using, r.API)
	upstream.WithLock(func() {
		upstream.Access = r.AccessToken
		upstream.Refresh = r.RefreshToken
		upstream.Scope = "read"
	})
	node := startTeamNode(t, r.dataDir, upstream)
	events, err := node.Events(ctx, runtime.EventFilter{})
	testkit.Must(t, err)
	wantEvents(t, events, "secret.set own", "login.finished own", "tenant.created acme", "tenant.exported acme")

	for refreshes := range 2 {
		wantEqual(t, "a call with ada's login", nodetest.CallText(t, node, "own/clock__time", nil, runtime.As("user:ada")), "now")
		upstream.WithLock(func() {
			wantEqual(t, "refreshes", upstream.Refreshes, refreshes)
			upstream.Access = ""
		})
	}
	wantEqual(t, "the secret that the server got", *upstream.key.Load(), callerSecret)

	wantEqual(t, "an approved tool", nodetest.CallText(t, node, "files/read", nil), "a file")
	held, err := node.HeldTools(ctx, "files")
	if err != nil || len(held) != 1 || held[0].Name != "write" || len(held[0].Changes) != 1 {
		t.Fatalf("the held tools are %+v, %v", held, err)
	}
	wantEqual(t, "the description that was approved", string(held[0].Changes[0].Old), `"then"`)

	wantRunAndScheduleToGoOn(t, node, r.Run, node.Status)

	tenant, err := node.OpenTenant(ctx, "acme")
	testkit.Must(t, err)
	events, err = tenant.Events(ctx, runtime.EventFilter{})
	testkit.Must(t, err)
	wantEvents(t, events, "token.created ci")
	wantTenantToWork(t, tenant, r.teamFacts)
}

func wantExportToWork(t *testing.T, r teamRecording) {
	node := nodetest.New(t, runtime.Config{Limits: lastingLimits})
	nodetest.AddHandler(t, node, "clock/time", nodetest.Says("noon"))
	tenant, err := node.ImportTenant(t.Context(), "moved", bytes.NewReader(r.export), nil)
	testkit.Must(t, err)
	wantTenantToWork(t, tenant, r.teamFacts)
}

func recordTeam(t *testing.T) {
	r := makeTeam(t)
	packStore(t, r.dataDir, "team")
	packFile(t, r.export, "acme.export")
	facts, err := json.MarshalIndent(r.teamFacts, "", "  ")
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(teamFactsPath, append(facts, '\n'), 0o644))
}

func TestARecordedTeamGoesOn(t *testing.T) {
	if mustRecord(teamFactsPath) {
		recordTeam(t)
	}
	t.Parallel()
	r := teamRecording{dataDir: unpackStore(t, "team"), export: unpackFile(t, "acme.export")}
	facts, err := os.ReadFile(teamFactsPath)
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(facts, &r.teamFacts))
	t.Run("in its encrypted store", func(t *testing.T) { wantTeamStoreToWork(t, r) })
	t.Run("from a tenant's export", func(t *testing.T) { wantExportToWork(t, r) })
}
