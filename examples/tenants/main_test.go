package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

const adminKey = "the admin's own key"

// mockModel asks for notes__add with the question, whether or not it is offered that. It then
// answers with the number of tools that it was offered, and what the tool said.
func mockModel(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Messages []struct{ Role, Content string }
		Tools    []json.RawMessage
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	last := request.Messages[len(request.Messages)-1]
	choice := fmt.Sprintf(`"finish_reason":"stop","message":{"content":%q}`, fmt.Sprintf("%d tools: %s", len(request.Tools), last.Content))
	if last.Role == "user" {
		call := fmt.Sprintf(`{"id":"1","type":"function","function":{"name":"notes__add","arguments":%q}}`, fmt.Sprintf(`{"text":%q}`, last.Content))
		choice = `"finish_reason":"tool_calls","message":{"tool_calls":[` + call + `]}`
	}
	fmt.Fprintf(w, `{"choices":[{%s}],"usage":{"prompt_tokens":30,"completion_tokens":10}}`, choice)
}

// A client sends requests about one customer, with one key.
type client struct {
	t             *testing.T
	server        *httptest.Server
	customer, key string
}

// want checks a reply's status, and that its body has each of the words.
func (c client) want(status int, method, path, body string, words ...string) string {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.server.URL+"/customers/"+c.customer+path, strings.NewReader(body))
	testkit.Must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+c.key)
	response, err := c.server.Client().Do(request)
	testkit.Must(c.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	testkit.Must(c.t, err)
	if response.StatusCode != status {
		c.t.Fatalf("%s %s gave %s: %s", method, path, response.Status, reply)
	}
	for _, word := range words {
		if !strings.Contains(string(reply), word) {
			c.t.Fatalf("%s %s gave %s, without %s", method, path, reply, word)
		}
	}
	return string(reply)
}

func signUp(t *testing.T, server *httptest.Server, customer string) client {
	var account struct{ Key string }
	reply := client{t, server, customer, adminKey}.want(http.StatusOK, http.MethodPost, "", "")
	testkit.Must(t, json.Unmarshal([]byte(reply), &account))
	return client{t, server, customer, account.Key}
}

func TestTheAgentUsesThePluginThatItsCustomerUploaded(t *testing.T) {
	model := httptest.NewServer(http.HandlerFunc(mockModel))
	defer model.Close()
	config := runtime.Config{
		DataDir: t.TempDir(),
		Models:  map[string]runtime.Model{modelName: {API: "openai", URL: model.URL, Model: "mock"}},
		Limits:  tool.Limits{PluginDiskCache: 32 * tool.MiB},
	}
	// This keeps the compiled code for the next run. Without it the test is only slower.
	_ = os.Symlink(testkit.CacheDir(t, "examples/tenants"), filepath.Join(config.DataDir, "plugins"))
	start := func() (server *httptest.Server, stop func()) {
		node, err := runtime.New(config)
		testkit.Must(t, err)
		server = httptest.NewServer(newService(node, adminKey))
		stop = func() {
			server.Close()
			testkit.Must(t, node.Close())
		}
		t.Cleanup(stop)
		return server, stop
	}
	module, err := os.ReadFile(testkit.Plugin(t, "examples/plugins/notes"))
	testkit.Must(t, err)

	server, stop := start()
	acme, globex := signUp(t, server, "acme"), signUp(t, server, "globex")
	acme.want(http.StatusBadRequest, http.MethodPut, "/plugins/notes", "not a module", "not WebAssembly")
	acme.want(http.StatusNoContent, http.MethodPut, "/plugins/notes", string(module))
	acme.want(http.StatusOK, http.MethodPost, "/ask", "I owe Ada lunch", `3 tools: {\"id\":1,`, "I owe Ada lunch")

	globex.want(http.StatusOK, http.MethodPost, "/ask", "Use their notes", "0 tools", "not_found")
	client{t, server, "acme", globex.key}.want(http.StatusUnauthorized, http.MethodGet, "/usage", "")
	acme.want(http.StatusUnauthorized, http.MethodPost, "", "")

	stop()
	acme.server, _ = start()
	acme.want(http.StatusOK, http.MethodPost, "/ask", "And Grace a coffee", `\"id\":2,`)
	acme.want(http.StatusOK, http.MethodGet, "/usage", "", `"calls":6,`, `"tokens":160,`, `"plugins":1,`)
}
