package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
)

// A need cuts a configuration down to what one command needs of a node of its own.
type need func(*runtime.Config)

func everything(*runtime.Config) {}

func noSources(cfg *runtime.Config) { cfg.Servers, cfg.Plugins, cfg.Mesh.Join = nil, nil, nil }

// onlySource needs just the source that an address starts with, if that is a local one
// which works alone.
func onlySource(address string) need {
	name, _, _ := strings.Cut(address, "/")
	return func(cfg *runtime.Config) {
		server, isServer := cfg.Servers[name]
		plugin, isPlugin := cfg.Plugins[name]
		switch {
		case isServer && !server.Pool:
			noSources(cfg)
			cfg.Servers = map[string]runtime.Server{name: server}
		case isPlugin && !plugin.Pool && len(plugin.Allow.Tools) == 0:
			noSources(cfg)
			cfg.Plugins = map[string]runtime.Plugin{name: plugin}
		}
	}
}

// withNode calls use with a client of the running node, or of one that lasts as long as use.
func (a *app) withNode(ctx context.Context, need need, use func(*admin.Client) error) error {
	cfg, cfgErr := a.readConfig()
	var node tracedNode
	client, err := a.reach(ctx, cfg.DataDir, momentary, func() (err error) {
		if cfgErr != nil {
			return cfgErr
		}
		need(&cfg.Config)
		cfg.Transient = true
		node, err = startNode(ctx, cfg.Config, a.commandLog())
		return err
	})
	if err != nil {
		return err
	}
	if client != nil {
		return use(client)
	}
	return a.useOwn(node, cfg.DataDir, use)
}

// do runs one operation, on the running node or on one with no sources.
func do[In, Out any](ctx context.Context, a *app, op admin.Op[In, Out], in In) (out Out, err error) {
	err = a.withNode(ctx, noSources, func(client *admin.Client) (err error) {
		out, err = op.Do(ctx, client, in)
		return err
	})
	return out, err
}

// A tracedNode is a node with the exporter of its spans.
type tracedNode struct {
	*runtime.Node
	flush func()
}

// startNode starts a node, and tells log if its spans cannot be exported.
func startNode(ctx context.Context, cfg runtime.Config, log *slog.Logger) (node tracedNode, err error) {
	if cfg.DataDir != "" {
		if err := makeDataDir(cfg.DataDir); err != nil {
			return node, fmt.Errorf("create the data folder: %w", err)
		}
	}
	if node.flush, err = startTracing(ctx, &cfg, log); err != nil {
		return node, err
	}
	if node.Node, err = runtime.New(cfg); err != nil {
		node.flush()
	}
	return node, err
}

// Shutdown also sends the last spans.
func (n tracedNode) Shutdown(ctx context.Context) error {
	defer n.flush()
	return n.Node.Shutdown(ctx)
}

// commandLog is for the little that a command other than serve has to log.
func (a *app) commandLog() *slog.Logger { return slog.New(slog.NewTextHandler(a.err, nil)) }

// ownDrainTime is how long a command's own node waits for a call that was cancelled.
const ownDrainTime = 2 * time.Second

// useOwn calls use with a client of a node that the command started, and closes the node.
func (a *app) useOwn(node tracedNode, dataDir string, use func(*admin.Client) error) error {
	server := admin.NewServer(node.Node, admin.Info{Role: admin.Momentary, Version: version()})
	defer server.Close()
	if dataDir != "" {
		_ = server.Listen(dataDir) // it only tells other commands why they must wait
	}
	err := use(server.Client())
	drain, cancel := context.WithTimeout(a.hurry, ownDrainTime)
	defer cancel()
	return errors.Join(err, node.Shutdown(drain))
}

// The nodes that a command waits to see gone.
func momentary(info admin.Info) bool { return info.Role == admin.Momentary }
func passing(info admin.Info) bool   { return momentary(info) || info.Draining }

const (
	// handoverTime is how long the store may be held by a process with no socket, as
	// it is while a node starts.
	handoverTime = 5 * time.Second
	// turnTime bounds the wait for other commands to finish with their own nodes.
	turnTime = 10 * time.Minute
	// retryPause is the time between two looks at another process.
	retryPause = 50 * time.Millisecond
)

// reach returns a client of the node on a data folder. If there is none it calls open,
// which takes the store, and returns nil. It waits out a node that leaving picks.
func (a *app) reach(ctx context.Context, dataDir string, leaving func(admin.Info) bool, open func() error) (*admin.Client, error) {
	began := time.Now()
	lastSeen, told := began, false
	for {
		client, err := admin.Connect(ctx, dataDir)
		switch {
		case errors.Is(err, admin.ErrNoNode):
			if err := open(); !errors.Is(err, store.ErrInUse) || time.Since(lastSeen) > handoverTime {
				return nil, err
			}
		case err != nil || !leaving(client.Info):
			return client, err
		case time.Since(began) > turnTime:
			return nil, fmt.Errorf("another meshlite (pid %d) is still using %s", client.Info.PID, dataDir)
		default:
			if lastSeen = time.Now(); !told && time.Since(began) > time.Second {
				a.err.Printf("Waiting for another meshlite (pid %d) to finish with %s.\n", client.Info.PID, dataDir)
				told = true
			}
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

// withLimit is [context.WithTimeoutCause], where zero means no limit.
func withLimit(ctx context.Context, limit time.Duration, late error) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, late)
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(retryPause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// running returns a client of the running node, for a command that makes no sense without one.
func (a *app) running(ctx context.Context) (*admin.Client, error) {
	cfg, cfgErr := a.readConfig()
	client, err := admin.Connect(ctx, cfg.DataDir)
	if errors.Is(err, admin.ErrNoNode) || err == nil && momentary(client.Info) {
		return nil, errors.Join(cfgErr, fmt.Errorf("%w on %s; start one with 'meshlite serve'", admin.ErrNoNode, cfg.DataDir))
	}
	return client, err
}

// settledStatus returns the node's status. A command's own node is first given time to start.
func (a *app) settledStatus(ctx context.Context, client *admin.Client) (runtime.Status, error) {
	defer a.busy("Starting the sources…")()
	return admin.Status.Do(ctx, client, momentary(client.Info))
}

// busy tells a person at the terminal why a wait is long, until done is called.
func (a *app) busy(reason string) (done func()) {
	if !a.err.IsTerminal() {
		return func() {}
	}
	shown := make(chan struct{})
	timer := time.AfterFunc(500*time.Millisecond, func() {
		a.err.Transient(reason)
		close(shown)
	})
	return func() {
		if !timer.Stop() {
			<-shown
			a.err.Clear()
		}
	}
}
