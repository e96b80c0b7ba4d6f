package runtime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Config describes a node, and mirrors the configuration file. The zero value is a
// node with no sources that keeps nothing.
type Config struct {
	// Name is the node's name on the mesh. Empty means the host name.
	Name string `json:"name,omitempty"`

	// DataDir holds the store and the caches. Empty means a temporary folder, removed at Close.
	DataDir string `json:"dataDir,omitempty" config:"path"`

	// Servers are existing MCP servers, by source name.
	Servers map[string]Server `json:"mcpServers,omitempty"`

	// Plugins are WASM plugins, by source name.
	Plugins map[string]Plugin `json:"plugins,omitempty"`

	// Models are language models, by source name.
	Models map[string]Model `json:"models,omitempty"`

	// JS says how JavaScript and TypeScript are run.
	JS JS `json:"js,omitzero"`

	// Schedules start tools as tasks at set times, by name.
	Schedules map[string]Schedule `json:"schedules,omitempty" config:"strict"`

	// Access says who may use what. With no rules, a client that needs no credentials
	// may use everything, and anyone else only what was granted to them.
	Access []Rule `json:"access,omitempty" config:"strict"`

	// Auth says how HTTP clients prove who they are.
	Auth Auth `json:"auth,omitzero" config:"strict"`

	// PublicURL is where clients reach the node through a reverse proxy. It sets the accepted
	// Host and Origin and the OAuth resource, and makes credentials mandatory.
	PublicURL string `json:"publicURL,omitempty"`

	// Mesh links the node to others.
	Mesh Mesh `json:"mesh,omitzero" config:"strict"`

	// Store says where state that replicas share is kept. The zero value keeps it in DataDir.
	Store store.Config `json:"store,omitzero" config:"strict"`

	// Journal bounds the record of calls.
	Journal Journal `json:"journal,omitzero"`

	// Limits bound what the node accepts.
	Limits tool.Limits `json:"limits,omitzero"`

	// NameLimit bounds the length of the tool names that MCP clients see. Zero means 48.
	NameLimit int `json:"nameLimit,omitempty"`

	// Expose is what MCP clients are shown: "all", the default, "search" for three tools
	// that find, describe and call the others, or "code" for three that let a script call them.
	Expose string `json:"expose,omitempty"`

	// Pinned has address patterns of the tools that are listed even when Expose is "search" or "code".
	Pinned []string `json:"pinned,omitempty"`

	// Logger gets the node's log. Nil discards it. If it blocks, entries are queued and then dropped.
	Logger *slog.Logger `json:"-"`

	// TracerProvider makes one span for each call. Nil makes none, and costs nothing.
	TracerProvider trace.TracerProvider `json:"-"`

	// Middleware wraps each authorized call, the first outermost. It sees the arguments
	// and the resolved address, and must pass on a context that comes from the one it gets.
	Middleware []tool.Middleware `json:"-"`

	// Proxy chooses the proxy for outgoing HTTP, as in [http.Transport]. Nil means none.
	Proxy func(*http.Request) (*url.URL, error) `json:"-"`

	// PullPlugin fetches the module at an "oci://" path, and may keep files in cacheDir.
	// With nil, such a path is an error.
	PullPlugin func(ctx context.Context, reference, cacheDir string) ([]byte, error) `json:"-"`

	// Transient marks a node that runs for one command: it leaves stored tasks alone, fires
	// no schedule, opens no mesh port and does not register as a replica.
	Transient bool `json:"-"`
}

// Check returns all that is wrong with the configuration, short of starting anything.
// A source that merely cannot start is not wrong: it fails alone, and is tried again.
func (c Config) Check() error {
	errs := []error{
		access.CheckRules(accessRules(c.Access)),
		checkLimits(c.Limits),
		access.CheckPatterns(c.Pinned),
		c.checkAuth(),
		c.Mesh.check(),
		checkStore(c.Store),
		c.checkSchedules(),
	}
	if c.Name != "" {
		errs = append(errs, underKey("name", tool.CheckName(c.Name)))
	}
	if c.NameLimit != 0 && (c.NameLimit < 16 || c.NameLimit > 128) {
		errs = append(errs, fmt.Errorf("nameLimit is %d, and must be from 16 to 128", c.NameLimit))
	}
	if !slices.Contains([]string{"", "all", "search", "code"}, c.Expose) {
		errs = append(errs, fmt.Errorf(`expose is %q, and must be "all", "search" or "code"`, c.Expose))
	}
	errs = append(errs, c.checkSources())
	return errors.Join(errs...)
}

// checkSources checks what all kinds of source have in common: their names and settings.
func (c Config) checkSources() error {
	var errs []error
	kinds := map[string]string{}
	for _, source := range c.Sources() {
		errs = append(errs, underKey(source.key, checkSource(source.Name, source.Settings)))
		if kind, taken := kinds[source.Name]; taken {
			errs = append(errs, fmt.Errorf("%q is the name of both a %s and a %s", source.Name, kind, source.Kind))
		}
		kinds[source.Name] = source.Kind
	}
	return errors.Join(errs...)
}

// underKey puts the key that an error is about in front of its bare message.
func underKey(key string, err error) error {
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return fmt.Errorf("%s: %s", key, failure.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func checkLimits(limits tool.Limits) error {
	for field, value := range reflect.ValueOf(limits).Fields() {
		if value.Int() < 0 {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return fmt.Errorf("limits.%s must not be negative", key)
		}
	}
	return nil
}

// hostName returns the machine's name without its domain.
func hostName() string {
	host, _ := os.Hostname() // A failure gives an empty name, which is not valid.
	host, _, _ = strings.Cut(host, ".")
	if tool.CheckName(host) != nil {
		return "node"
	}
	return host
}
