package runtime

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/upstream"
	"github.com/meshlite/meshlite/tool"
)

// serverRestarts counts how often the host has replaced a plugin's MCP server. The plugin keeps
// running meanwhile, so its supervisor sees nothing of it.
type serverRestarts struct {
	mu     sync.Mutex
	count  int
	last   time.Time
	reason error // for the last one
}

func (r *serverRestarts) add(reason error) {
	if failure, ok := errors.AsType[*tool.Error](reason); ok {
		reason = errors.New(failure.Message) // A code and an outcome belong to a call.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count++
	r.last = time.Now()
	r.reason = reason
}

func (r *serverRestarts) forgetReason() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reason = nil
}

func (r *serverRestarts) load() (int, time.Time, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count, r.last, r.reason
}

// serverClients has what a plugin's source needs of the clients of its MCP server, which the host runs.
type serverClients struct {
	restarts serverRestarts
	// running has each *upstream.Source that is running, as a key. Versions overlap at a reload.
	running sync.Map
}

func (c *serverClients) refreshLists() {
	for client := range c.running.Range {
		client.(*upstream.Source).RefreshLists()
	}
}

// A serverClient is the client of one version of a plugin's MCP server. The host runs it
// again only to replace a hung server.
type serverClient struct {
	*upstream.Source
	all      *serverClients
	lastExit error
}

func (c *serverClient) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	if c.lastExit != nil {
		c.all.restarts.add(c.lastExit)
	}
	c.all.running.Store(c.Source, nil)
	defer c.all.running.Delete(c.Source)
	c.lastExit = c.Source.Run(ctx, publish)
	return c.lastExit
}
