package runtime

// This file connects the node's servers to the memory of their catalogues.

import (
	"context"
	"encoding/json"
	"os"

	"github.com/meshlite/meshlite/runtime/internal/catalogues"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
)

func (n *Node) startCatalogues() error {
	n.catalogues = catalogues.New(n.local, n.key.Seed(), n.log)
	n.onClose(func(ctx context.Context) error {
		n.catalogues.Close(ctx)
		return nil
	})
	// A transient node may have been given only the sources that its command needs.
	if !n.cfg.Transient {
		n.catalogues.ForgetRemoved(func(name string) bool {
			_, configured := n.cfg.Servers[name]
			return configured
		})
	}
	return nil
}

// A secretHolder is a source that knows what is secret in its configuration.
type secretHolder interface{ Secrets() []string }

// withMemory makes a server's source begin with the catalogue that it last gave, and keep the next.
// A server whose description was refused has no memory.
func (n *Node) withMemory(local dispatch.LocalSource, server Server, configured bool) dispatch.LocalSource {
	source, runs := local.Source.(secretHolder)
	if !runs || server.Disabled {
		return local
	}
	slot := n.catalogues.Open(catalogues.Server{
		Name:       local.Name,
		Definition: server.definition(),
		Secrets:    source.Secrets(),
		Configured: configured,
	})
	if perCaller, ok := local.Callers.(*perCallerServer); ok {
		// What it publishes has every caller's own items, so it chooses what to keep.
		last, _ := slot.Load()
		perCaller.Remember(last, slot)
		return local
	}
	local.Memory = slot
	local.Remembered, local.FailedBefore = slot.Load()
	return local
}

// definition returns all that may bear on what the server offers.
func (s Server) definition() []byte {
	s.Start = ""
	s.IdleTimeout = 0
	if s.Command != "" && s.Cwd == "" {
		s.Cwd, _ = os.Getwd() // Without it, the rest still tells servers apart.
	}
	encoded, _ := json.Marshal(s) // Strings and numbers always encode.
	return encoded
}
