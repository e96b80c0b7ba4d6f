// Package scripts runs the scripts of code mode. Start reading at [Runner.Call].
//
// A script is a call of one internal JavaScript plugin, whose guest is plugins/js/script. The plugin
// has no grants, and each call gets a fresh instance. Its only way out is its tools, which lead to
// the dispatcher as the script's own caller (calls.go).
package scripts

import (
	"context"
	"errors"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// maxCode bounds the text of a script.
const maxCode = tool.MiB

// Config is what a [Runner] is made of.
type Config struct {
	Host *plugins.Host
	// Group has a tenant's quotas, and is nil for the node itself.
	Group *plugins.Group
	// Bundler is nil in a program that has not opted in to JavaScript.
	Bundler    scripting.Toolchain
	Dispatcher *dispatch.Dispatcher
	// Limits has its defaults filled in.
	Limits tool.Limits
}

// A Runner runs scripts. It is safe for concurrent use.
type Runner struct {
	cfg    Config
	shares shares

	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex
	latest *startup // nil until the first script
}

// A startup is one attempt to start the plugin, which the scripts that come meanwhile share.
type startup struct {
	done   chan struct{} // closed once the fields below are set
	plugin *plugins.Plugin
	err    error
}

// NewRunner returns a runner, which must be closed. It starts nothing until the first script comes.
func NewRunner(cfg Config) *Runner {
	r := &Runner{cfg: cfg}
	r.shares.running = max(cfg.Limits.PluginInstances/sharesOfInstances, 1)
	r.shares.admitted = cfg.Limits.SourceCalls
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close stops the plugin. It does not wait for scripts.
func (r *Runner) Close() {
	r.mu.Lock()
	r.cancel()
	latest := r.latest
	r.mu.Unlock()
	if latest == nil {
		return
	}
	<-latest.done
	if latest.err == nil {
		_ = latest.plugin.Stop() // Only a server can have ended by itself.
	}
}

// Call runs the script in a call's argument "code", as that call's caller.
func (r *Runner) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	code, isString := rawjson.String(rawjson.Get(call.Arguments, "code"))
	if !isString {
		return tool.Failure(`run_code needs "code": a string with the body of an async function`), nil
	}
	if tool.Size(len(code)) > maxCode {
		return tool.Result{}, tool.Errorf(tool.TooLarge, tool.NotRun, "the script has %d bytes, and the limit is %s", len(code), maxCode)
	}
	own, leave, err := r.shares.enter(ctx, call)
	if err != nil {
		return tool.Result{}, err
	}
	defer leave()
	plugin, err := r.awaitPlugin(ctx)
	if err != nil {
		return tool.Result{}, err
	}

	// Types are stripped outside the sandbox, so only from a script that the engine cannot read as it is.
	source := newSource(code)
	if !source.hasTypeArguments() {
		attempt := newScript(&r.cfg, call, source)
		result, err := attempt.run(ctx, plugin)
		if !attempt.unparsed {
			return result, err
		}
	}
	err = own.inTurn(ctx, func() error { return source.stripTypes(ctx, r.cfg.Bundler) })
	if syntax, ok := errors.AsType[*syntaxError](err); ok {
		return tool.Failure(syntax.Error() + "\n\n" + noCalls), nil
	}
	if err != nil {
		return tool.Result{}, err
	}
	return newScript(&r.cfg, call, source).run(ctx, plugin)
}

// awaitPlugin returns the plugin once it has started. After a failure, the next script tries again.
func (r *Runner) awaitPlugin(ctx context.Context) (*plugins.Plugin, error) {
	if r.cfg.Bundler == nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "this program cannot run scripts: it must set Config.JS.Bundler, "+
			"with NewBundler of the package github.com/meshlite/meshlite/plugins/js")
	}
	attempt := r.currentStartup()
	select {
	case <-attempt.done:
		return attempt.plugin, attempt.err
	case <-ctx.Done():
		failure := tool.Interrupted(ctx, tool.NotRun)
		failure.Message += ", while the JavaScript engine was starting"
		return nil, failure
	}
}

func (r *Runner) currentStartup() *startup {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil || r.latest.hasFailed() {
		attempt := &startup{done: make(chan struct{})}
		r.latest = attempt
		// The start outlasts the script that asked for it, so that a short deadline wastes nothing.
		go func() {
			defer close(attempt.done)
			attempt.plugin, attempt.err = r.startPlugin()
		}()
	}
	return r.latest
}

func (s *startup) hasFailed() bool {
	select {
	case <-s.done:
		return s.err != nil
	default:
		return false
	}
}

func (r *Runner) startPlugin() (*plugins.Plugin, error) {
	module, err := r.cfg.Bundler.ScriptModule(r.ctx)
	if err != nil {
		return nil, startError(err)
	}
	plugin, err := r.cfg.Host.NewPlugin(access.ScriptSource, plugins.Spec{
		Module: module,
		Memory: r.cfg.Limits.ScriptMemory,
		Fresh:  true,
		Group:  r.cfg.Group,
		// The plugin has no identity of its own: the rules judge each call as its script's caller's.
		Allow: plugins.Allow{Tools: []string{"**"}},
		Tools: callersTools{},
	})
	if err == nil {
		err = plugin.Start(r.ctx)
	}
	if err != nil {
		return nil, startError(err)
	}
	return plugin, nil
}

// startError is invalid unless there was no room. The dispatcher would retry one that is unavailable,
// and a search for the engine can be slow.
func startError(err error) error {
	code := tool.Invalid
	reason := err.Error()
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		reason = failure.Message
		if failure.Code == tool.Overloaded {
			code = failure.Code
		}
	}
	return tool.Errorf(code, tool.NotRun, "scripts cannot run: %s", reason)
}
