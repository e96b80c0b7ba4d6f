package gokit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// asExample gives a node the sources and schedules of an example's own configuration.
func asExample(t *testing.T, name string, variables map[string]string) func(*runtime.Config) {
	path := filepath.Join(testkit.Root(t), "examples", "plugins", name, "meshlite.json")
	file, err := runtime.ReadConfig(path, func(name string) (string, bool) {
		value, found := variables[name]
		return value, found
	})
	testkit.Must(t, err)
	wantEqual(t, fmt.Sprint(file.Warnings), "[]")
	for name, plugin := range file.Plugins {
		plugin.Path = nodetest.Plugin(t, "examples/plugins/"+filepath.Base(plugin.Path))
		file.Plugins[name] = plugin
	}
	return func(cfg *runtime.Config) {
		nodetest.SharePluginCache(t)(cfg)
		cfg.Plugins = file.Plugins
		cfg.Models = file.Models
		cfg.Schedules = file.Schedules
	}
}

func TestTheWatcherPostsOnceAcrossARestart(t *testing.T) {
	t.Parallel()
	var polls, summaries atomic.Int32
	feed := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		polls.Add(1)
		fmt.Fprint(w, `<feed><entry><id>1</id><title>Version 2 is out</title><link href="https://example.com/2"/></entry></feed>`)
	})
	model := mockModel(t, func(w http.ResponseWriter, request completionRequest) {
		testkit.WantContains(t, request.said("user"), "Version 2 is out", "https://example.com/2")
		wantEqual(t, len(request.Tools), 0)
		say(w, fmt.Sprint("Summary ", summaries.Add(1)))
	})
	hub := nodetest.NewMeshNode(t, "hub")
	posts := make(chan string, 16)
	nodetest.AddHandler(t, hub.Node, "notes/add", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		posts <- string(call.Arguments)
		return tool.Text("added"), nil
	})
	variables := map[string]string{"MODEL_URL": model, "FEED_URL": feed + "/feed", "FEED_HOST": feed, "EVERY": "200ms", "POST": "hub/notes/add"}
	laptop := nodetest.NewMeshNode(t, "laptop", asExample(t, "watcher", variables))
	laptop.MustJoin(hub)

	var waiting []runtime.Task
	testkit.Eventually(t, "a poll to ask for approval", func() bool {
		waiting, _ = laptop.FindTasks(t.Context(), runtime.TaskFilter{Statuses: []runtime.TaskStatus{runtime.TaskInputRequired}})
		return len(waiting) == 1
	})
	asking, err := laptop.Task(t.Context(), waiting[0].ID)
	testkit.Must(t, err)
	laptop.RestartNode()
	wantEqual(t, len(posts), 0)
	for key, question := range asking.Questions {
		testkit.WantContains(t, string(question.Params), "Summary 1")
		yes := json.RawMessage(`{"action":"accept","content":{"answer":"yes"}}`)
		testkit.Must(t, laptop.AnswerTask(t.Context(), asking.ID, map[string]json.RawMessage{key: yes}))
	}
	wantEqual(t, testkit.Receive(t, "the post", posts), `{"text":"Summary 1"}`)

	// A poll starts only when the last has ended, so the third shows that the second found nothing.
	testkit.Eventually(t, "two more polls", func() bool { return polls.Load() >= 3 })
	posted, err := laptop.Task(t.Context(), asking.ID)
	testkit.Must(t, err)
	wantEqual(t, fmt.Sprint(tool.Result{JSON: posted.Result}.Text(), "; ", len(posts), summaries.Load()), "Posted: Summary 1; 0 1")
}

func TestTheAssistantUsesToolsAndRemembersEachCaller(t *testing.T) {
	t.Parallel()
	model := mockModel(t, func(w http.ResponseWriter, request completionRequest) {
		testkit.WantContains(t, request.said("system"), "Be brief")
		wantEqual(t, fmt.Sprint(request.toolNames()), "[notes__add notes__list]")
		if strings.Contains(request.said("user"), "Note") && request.said("tool") == "" {
			useTools(w, `{"text":"the backup ran"}`, "notes__add")
		} else {
			say(w, request.said("user"))
		}
	})
	node := nodetest.NewMeshNode(t, "laptop", asExample(t, "assistant", map[string]string{"MODEL_URL": model}))
	awaitPlugins := func() {
		node.AwaitTool("notes/add")
		node.AwaitTool("assistant/ask")
	}
	ask := func(caller tool.Identity, message string) string {
		return nodetest.CallText(t, node.Node, "assistant/ask", map[string]string{"message": message}, runtime.As(caller))
	}
	awaitPlugins()
	wantEqual(t, ask(tool.Program, "Note it"), `"Note it"`)
	wantEqual(t, ask(tool.Local, "Hello"), `"Hello"`)
	node.RestartNode()
	awaitPlugins()
	wantEqual(t, ask(tool.Program, "Done?"), `"Note it","Done?"`)
	nodetest.CallText(t, node.Node, "assistant/forget", nil)
	wantEqual(t, ask(tool.Program, "And now?"), `"And now?"`)
	wantEqual(t, ask(tool.Local, "Again"), `"Hello","Again"`)
	wantEqual(t, strings.Count(nodetest.CallText(t, node.Node, "notes/list", nil), "the backup ran"), 1)
}
