package plugins

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/plugins/internal/egress"
	"github.com/meshlite/meshlite/plugins/internal/guestlog"
	"github.com/meshlite/meshlite/plugins/internal/memorycache"
	"github.com/meshlite/meshlite/plugins/internal/turns"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxHTTPBody bounds the body of a plugin's HTTP request or response, unless limits.message is lower.
	maxHTTPBody = 16 * tool.MiB
	// maxCacheSize bounds one plugin's cache.
	maxCacheSize = 32 * tool.MiB
)

// A Plugin is a module with its grants. It is safe for concurrent use.
//
// It serves calls between [Plugin.Start] and [Plugin.Stop]. A supervisor that takes a
// [tool.Source] calls [Plugin.Run] in their place.
type Plugin struct {
	host *Host
	name string
	spec Spec
	log  *slog.Logger

	// All versions share these, so a reload keeps them.
	redactor     redact.Redactor
	guestLog     *guestlog.Log
	httpClient   *egress.Client
	cache        *memorycache.Cache
	stateWaiters atomic.Int32 // counts the instances that wait for the lock on the plugin's one space
	keyShares    keyShares
	processors   turns.Share

	// restriction is nil until Restrict is called.
	restriction atomic.Pointer[restriction]

	// uploaded is the spec's Module, once it has moved to the disk cache.
	uploaded *module

	// These are nil unless the plugin is running.
	current   atomic.Pointer[version]
	catalogue atomic.Pointer[tool.Catalogue]

	// background is nil except between Start and Stop.
	background atomic.Pointer[backgroundRun]
}

// NewPlugin checks a spec, and returns the plugin for it. Nothing is loaded until the plugin
// is started. The name labels its lines in the log, and is part of its [Plugin.Identity].
func (h *Host) NewPlugin(name string, spec Spec) (*Plugin, error) {
	if err := spec.Check(); err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	spec.Memory = min(cmp.Or(spec.Memory, h.limits.PluginMemory), maxMemory)
	if spec.Model != "" {
		spec.Allow.Tools = append(slices.Clip(spec.Allow.Tools), modelTool(spec.Model))
	}
	log := h.options.Log.With("source", name)
	var publicOnly func() bool
	if group := spec.Group; group != nil {
		log = log.With("tenant", group.name)
		publicOnly = group.isPublicOnly
	}
	redactor := spec.redactor()
	httpClient, err := egress.New(egress.Options{
		Hosts:      spec.Allow.Hosts,
		Bindings:   spec.boundSecrets(),
		PublicOnly: publicOnly,
		Redact:     redactor.Redact,
		MaxBody:    min(maxHTTPBody, h.limits.Message),
	})
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	plugin := &Plugin{
		host:       h,
		name:       name,
		spec:       spec,
		log:        log,
		redactor:   redactor,
		guestLog:   guestlog.New(log, redactor),
		httpClient: httpClient,
		cache:      memorycache.New(maxCacheSize, h.cacheMemory),
	}
	if group := spec.Group; group != nil {
		plugin.processors.Team = &group.processors
		plugin.cache = memorycache.New(maxCacheSize, group.cacheMemory, h.cacheMemory)
	}
	return plugin, nil
}

// A backgroundRun is the call of Run that Start makes.
type backgroundRun struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // why Run ended, unless it was cancelled; set before done closes
}

// Start calls [Plugin.Run] in the background, and returns once the plugin can be called.
// The context bounds only that wait. If Start succeeds, call [Plugin.Stop] at the end.
func (p *Plugin) Start(ctx context.Context) error {
	runCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	background := &backgroundRun{cancel: cancel, done: make(chan struct{})}
	if !p.background.CompareAndSwap(nil, background) {
		cancel()
		return tool.Errorf(tool.Invalid, tool.NotRun, "the plugin has already been started")
	}
	ready := make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	go func() {
		defer close(background.done)
		err := p.Run(runCtx, func(*tool.Catalogue) { markReady() })
		if runCtx.Err() == nil {
			background.err = err
		}
	}()
	select {
	case <-ready:
		return nil
	case <-background.done:
		if err := p.stopBackground(background); err != nil {
			return err
		}
		return tool.Errorf(tool.Cancelled, tool.NotRun, "the plugin was stopped while it was starting")
	case <-ctx.Done():
		_ = p.stopBackground(background) // The caller has given up, whatever else went wrong.
		return tool.Interrupted(ctx, tool.NotRun)
	}
}

// Stop undoes [Plugin.Start], after which the plugin may be started again. It does not wait
// for calls that are running. If the plugin had already ended by itself, as an MCP server can,
// Stop returns the reason. It does nothing to a plugin that has not been started.
func (p *Plugin) Stop() error {
	background := p.background.Load()
	if background == nil {
		return nil
	}
	return p.stopBackground(background)
}

func (p *Plugin) stopBackground(background *backgroundRun) error {
	background.cancel()
	<-background.done
	p.background.CompareAndSwap(background, nil)
	return background.err
}

// Catalogue returns what the plugin offers, or nil if it is not running. The caller must not
// change it. A reload, or the plugin itself, may replace it with another.
func (p *Plugin) Catalogue() *tool.Catalogue { return p.catalogue.Load() }

// Identity returns the identity under which the plugin calls other tools: "plugin:" and its name.
func (p *Plugin) Identity() tool.Identity { return tool.Identity("plugin:" + p.name) }

// Stderr returns the last lines that the plugin wrote to its standard error, without secrets.
func (p *Plugin) Stderr() string { return p.guestLog.Tail() }

// ClearCache empties the cache in memory that comes with [Allow.State]. It leaves the [State] alone.
func (p *Plugin) ClearCache() { p.cache.Clear() }

// Call serves a call of a tool, prompt, resource or completion, under its name in the
// [Plugin.Catalogue]. It fails as [tool.Unavailable] unless the plugin is running.
//
// A durable tool needs the step log that package runtime keeps, and fails here as [tool.Invalid].
//
// Only ctx bounds the call's time. The arguments are not checked against the tool's schema.
// If the module is reloaded meanwhile, the call finishes on the version that it began on.
func (p *Plugin) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	current := p.current.Load()
	if execution := executionOf(call); execution != nil {
		return p.redactFailure(p.execute(ctx, current, call, execution))
	}
	if current == nil {
		return tool.Result{}, notRunningError()
	}
	// A subscription never ends, so a reload must not wait for it.
	if call.Method != tool.Subscribe {
		if !current.inUse.TryRLock() {
			return p.Call(ctx, call) // That version has just been replaced.
		}
		defer p.endCall(current)
	}
	result, err := current.serve(ctx, call)
	return p.redactFailure(result, err)
}

func notRunningError() error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "the plugin is not running")
}

func (p *Plugin) endCall(v *version) {
	v.inUse.RUnlock()
	// Run does not wait for calls, so one that outlives it must give back what it took
	// from the budget of all caches.
	if p.current.Load() == nil {
		p.cache.Clear()
	}
}

// redactFailure redacts the failures that a guest of any kind words itself. One that holds
// a secret keeps only its text, since redacting JSON could break it.
func (p *Plugin) redactFailure(result tool.Result, err error) (tool.Result, error) {
	if rpcErr, ok := errors.AsType[*tool.RPCError](err); ok {
		if p.holdsSecret(rpcErr.Message) || p.holdsSecret(string(rpcErr.Data)) {
			return tool.Result{}, &tool.RPCError{Code: rpcErr.Code, Message: p.redactor.Redact(rpcErr.Message)}
		}
	}
	if result.IsError && len(p.spec.Secrets) > 0 {
		if p.holdsSecret(string(result.JSON)) || p.holdsSecret(result.Text()) {
			return failedResult(p.redactor.Redact(result.Text())), err
		}
	}
	return result, err
}

func (p *Plugin) holdsSecret(text string) bool { return p.redactor.Redact(text) != text }

// redactedError returns any error as a [*tool.Error] without secrets.
func (p *Plugin) redactedError(err error) *tool.Error {
	failure := &tool.Error{Code: tool.Unavailable, Outcome: tool.NotRun, Message: err.Error()}
	if known, ok := errors.AsType[*tool.Error](err); ok {
		failure.Code = known.Code
		failure.Outcome = known.Outcome
		failure.Message = known.Message
		failure.RetryAfter = known.RetryAfter
		if known.Source != "" {
			failure.Message = known.Source + ": " + known.Message
		}
	} else if _, ok := errors.AsType[*tool.RPCError](err); ok {
		failure.Code = tool.Invalid
		failure.Outcome = tool.Unknown
	}
	failure.Message = p.redactor.Redact(failure.Message)
	return failure
}
