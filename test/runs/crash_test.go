package runs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A world counts the effects of one run, outside any node. Each effect is a request for its name.
type world struct {
	url     string
	mu      sync.Mutex
	effects map[string]int
}

func newWorld(t *testing.T) *world {
	w := &world{effects: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.effects[r.URL.Path[1:]]++
		fmt.Fprint(reply, r.URL.Path[1:])
	}))
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *world) count(effect string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.effects[effect]
}

// addEffects gives a node the source "do", whose tools have the effects of their names.
func addEffects(t *testing.T, node *runtime.Node, worldURL string) {
	var definitions []string
	for _, name := range []string{"first", "left", "safe", "inner"} {
		definitions = append(definitions, `{"name":"`+name+`","inputSchema":{"type":"object"}}`)
	}
	source := nodetest.FixedSource{
		Catalogue: tool.Catalogue{Tools: nodetest.Items("name", definitions...)},
		Handler: func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			_, err := nodetest.DoHTTP(ctx, t, http.MethodPost, worldURL+"/"+call.Name, "")
			return tool.Text(call.Name), err
		},
	}
	testkit.Must(t, node.AddSource(t.Context(), "do", source, tool.Settings{Retry: []string{"safe"}}))
}

// everyKindOfStep returns a script that changes the state between all its steps, and the lines that it gives.
func everyKindOfStep(worldURL string) (arguments json.RawMessage, lines []string) {
	commands := []string{
		"add|n", "try-call|do/first",
		"add|n", "try-http|POST|" + worldURL + "/post",
		"add|n", parallel("try-call|do/left", "call|do/safe", "try-http|PUT|"+worldURL+"/right", "http|GET|"+worldURL+"/get"),
		"add|n", "sleep|600ms",
		"add|n", "ask|Well?",
		"add|n", "signal|go",
		"add|n", "call|agent/run|" + string(script("try-call|do/inner")),
		"add|n",
	}
	lines = []string{"1", "first", "2", "post", "3", "left", "safe", "right", "get", "4", "slept true", "5", "yes", "6", "true", "7", "inner", "8"}
	return script(commands...), lines
}

// drive starts the run unless it exists, answers it, and returns its id once it has finished. A write
// that fails is tried again, as a caller would.
func drive(t *testing.T, node *runtime.Node, worldURL string) (id string) {
	ctx := t.Context()
	testkit.Eventually(t, "the run to finish", func() bool {
		tasks, _ := node.FindTasks(ctx, runtime.TaskFilter{Caller: "program"})
		if len(tasks) == 0 {
			arguments, _ := everyKindOfStep(worldURL)
			_, _ = node.StartTask(ctx, "agent/run", arguments)
			return false
		}
		id = tasks[len(tasks)-1].ID
		task, _ := node.Task(ctx, id)
		for key := range task.Questions {
			_ = node.AnswerTask(ctx, id, map[string]json.RawMessage{key: accepted("yes")})
		}
		if strings.Contains(task.Message, "signal") && time.Since(task.Updated) > 20*time.Millisecond {
			_ = node.SignalTask(ctx, id, "go", true)
		}
		return task.Status != runtime.TaskWorking && task.Status != runtime.TaskInputRequired
	})
	return id
}

// checkOutcome returns how many steps were unknown. Only those in mayBeUnknown may be.
func checkOutcome(h *host, w *world, id string, mayBeUnknown []string) (unknown int) {
	h.t.Helper()
	_, want := everyKindOfStep(w.url)
	got := h.lines(id)
	if len(got) != len(want) {
		h.t.Fatalf("the run gave %q", got)
	}
	for i, line := range got {
		isEffect := slices.Contains([]string{"first", "post", "left", "right", "inner"}, want[i])
		wasUnderWay := slices.ContainsFunc(mayBeUnknown, func(step string) bool { return strings.Contains(line, step) })
		switch {
		case isEffect && strings.HasPrefix(line, "unknown notRun=false") && wasUnderWay && w.count(want[i]) <= 1:
			unknown++
		case line != want[i] || isEffect && w.count(want[i]) != 1:
			h.t.Errorf("line %d is %q, want %q, whose effect came %d times; under way were %q", i, line, want[i], w.count(want[i]), mayBeUnknown)
		}
	}
	wantEqual(h.t, "the state", h.state("n"), "8")
	return unknown
}

// A hookedStore has each write go through a function.
type hookedStore struct {
	store.Store
	apply func(batch store.Batch, write func() error) error
}

func (s hookedStore) Apply(ctx context.Context, batch store.Batch) (version uint64, err error) {
	err = s.apply(batch, func() (err error) {
		version, err = s.Store.Apply(ctx, batch)
		return err
	})
	return version, err
}

func onStore(s store.Store) func(*runtime.Config) {
	return func(cfg *runtime.Config) { cfg.Store = nodetest.StoreConfig(&storekit.Shared{Store: s}) }
}

// victimVariable describes, to a process of this test, where it is to be killed.
const victimVariable = "MESHLITE_TEST_VICTIM"

type victim struct {
	Store, World, Plugin, Cache string
	// Point counts the moments before and after each write, from 1.
	Point int64
}

// TestVictim is the process that TestARunSurvivesAKillAtEveryWrite kills.
func TestVictim(t *testing.T) {
	var v victim
	if json.Unmarshal([]byte(os.Getenv(victimVariable)), &v) != nil {
		t.Skip("another test runs this one")
	}
	var writing sync.Mutex
	var points int64
	reach := func() {
		points++
		if points == v.Point {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			select {}
		}
	}
	dying := hookedStore{Store: storekit.Open(t, v.Store), apply: func(_ store.Batch, write func() error) error {
		writing.Lock()
		defer writing.Unlock()
		reach()
		defer reach()
		return write()
	}}
	cfg := runtime.Config{Name: "here", DataDir: v.Cache}
	onStore(dying)(&cfg)
	node := nodetest.New(t, cfg)
	addEffects(t, node, v.World)
	testkit.Must(t, node.AddPlugin(t.Context(), "agent", runtime.Plugin{Path: v.Plugin, Allow: everyGrant}))
	drive(t, node, v.World)
}

// killAt runs a node that is killed at a point, and then another on the same store. It reports
// false if the run had finished before that point came.
func killAt(t *testing.T, agent runtime.Plugin, point int64) (killed bool, unknown int) {
	w := newWorld(t)
	var cfg runtime.Config
	nodetest.SharePluginCache(t)(&cfg)
	v := victim{Store: filepath.Join(t.TempDir(), "shared.db"), World: w.url, Plugin: agent.Path, Cache: cfg.DataDir, Point: point}
	encoded, _ := json.Marshal(v)
	process := exec.Command(os.Args[0], "-test.run", "^TestVictim$")
	process.Env = append(os.Environ(), victimVariable+"="+string(encoded))
	output, err := process.CombinedOutput()
	if err != nil && len(output) > 0 {
		t.Fatalf("%v: %s", err, output)
	}

	shared := storekit.Open(t, v.Store)
	for _, claims := range []string{"replica/", "lock/"} { // Their leases run out.
		storekit.Apply(t, shared, store.Batch{Delete: slices.Collect(maps.Keys(storekit.Content(t, shared, claims)))})
	}
	restarted := runtime.Config{Name: "here"}
	nodetest.SharePluginCache(t)(&restarted)
	onStore(shared)(&restarted)
	h := on(t, nodetest.New(t, restarted))
	addEffects(t, h.Node, w.url)
	underWay := stepsUnderWay(h)
	testkit.Must(t, h.AddPlugin(t.Context(), "agent", agent))
	return err != nil, checkOutcome(h, w, drive(t, h.Node, w.url), underWay)
}

// stepsUnderWay returns the steps that the logs of a node's runs leave open, as errors name them.
func stepsUnderWay(h *host) (open []string) {
	tasks, err := h.Tasks(h.t.Context())
	testkit.Must(h.t, err)
	for _, task := range tasks {
		steps, err := h.TaskSteps(h.t.Context(), task.ID)
		testkit.Must(h.t, err)
		for _, step := range steps {
			if step.Ended.IsZero() {
				open = append(open, fmt.Sprintf("step %d (%s %s)", step.Number, step.Kind, step.Name))
			}
		}
	}
	return open
}

func TestARunSurvivesAKillAtEveryWrite(t *testing.T) {
	t.Parallel()
	killAtEveryWrite(t, agentPlugin(t))
}

// killAtEveryWrite takes a plugin that follows scripts as test/testdata/agent does.
func killAtEveryWrite(t *testing.T, agent runtime.Plugin) {
	stride := int64(1)
	if testing.Short() {
		stride = 29
	}
	var next, kills, unknown atomic.Int64
	var lanes sync.WaitGroup
	for range 4 {
		lanes.Go(func() {
			for killed := true; killed && !t.Failed(); {
				point := next.Add(stride)
				t.Run(strconv.FormatInt(point, 10), func(t *testing.T) {
					var unknownSteps int
					killed, unknownSteps = killAt(t, agent, point)
					kills.Add(1)
					unknown.Add(int64(unknownSteps))
				})
			}
		})
	}
	lanes.Wait()
	t.Logf("%d points, and %d steps unknown", kills.Load(), unknown.Load())
	if !testing.Short() && (kills.Load() < 60 || unknown.Load() == 0) {
		t.Error("the kills cannot have reached the run's steps")
	}
}

// With no crash, a failing store must cost a run nothing but time.
func TestARunLosesNothingToWritesThatFail(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			var mu sync.Mutex
			flaky := hookedStore{Store: storekit.File(t), apply: func(batch store.Batch, write func() error) error {
				isLog := slices.ContainsFunc(batch.Put, func(put store.Put) bool {
					return strings.HasPrefix(put.Key, "run/log/") || strings.HasPrefix(put.Key, "run/tail/")
				})
				mu.Lock()
				luck := random.IntN(8)
				mu.Unlock()
				switch {
				case !isLog || luck > 2:
					return write()
				case luck == 0:
					return tool.Errorf(tool.Unavailable, tool.NotRun, "the disk is full")
				case luck == 1:
					_ = write()
				}
				return tool.Errorf(tool.Unavailable, tool.Unknown, "no reply came")
			}}
			w := newWorld(t)
			h := newHost(t, onStore(flaky))
			addEffects(t, h.Node, w.url)
			checkOutcome(h, w, drive(t, h.Node, w.url), nil)
			wantEqual(t, "the effects that are safe to repeat", w.count("safe")+w.count("get"), 2)
		})
	}
}
