package plugins

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/sys"

	"github.com/meshlite/meshlite/tool"
)

// exitTimeout is how long a server has to end by itself once it is told to stop.
const exitTimeout = time.Second

// Pipes connect an MCP client to a module that runs as a stdio MCP server. See [Spec.Connect].
// The server's standard error goes to the host's log.
type Pipes struct {
	// In is the server's standard input. Closing it asks the server to end.
	In io.WriteCloser

	// Out is the server's standard output. It reaches EOF when the server ends.
	Out io.ReadCloser

	// Stop gives the server a second to end, and then ends it. It waits for the server,
	// and returns why it ended, which is never nil.
	Stop func() error
}

// An mcpServer is the source for a module that is a stdio MCP server. Its one instance serves
// all calls.
type mcpServer struct {
	plugin *Plugin
	code   *compiledCode
	client tool.Source // from Spec.Connect
	// grantsNote names the grants that are of no use to the server, if there are any.
	grantsNote string

	kill     atomic.Pointer[context.CancelCauseFunc] // ends the running instance
	calls    runningCalls
	activity serverActivity
	check    atomic.Pointer[hangCheck] // nil unless one is under way
}

// newMCPServer returns a source that must be run, once. The module's code must be ready.
func newMCPServer(plugin *Plugin, mod *module) (*mcpServer, error) {
	if plugin.spec.Connect == nil {
		return nil, errors.New("the module is an MCP server, and the plugin's Spec has no Connect")
	}
	s := &mcpServer{plugin: plugin, code: plugin.host.holdCode(mod)}
	s.client = plugin.spec.Connect(s.start)
	isJS := s.code.js != nil
	if unusable := strings.Join(grantsUnusableByServer(&plugin.spec, isJS), ", "); unusable != "" {
		s.grantsNote = "a WASI MCP server cannot use " + unusable + "; it gets only folders, arguments and its environment"
		if isJS {
			s.grantsNote = "an MCP server cannot use " + unusable + "; it gets only hosts, folders, arguments and its environment"
		}
		plugin.log.Warn("plugin has grants that do nothing", "reason", s.grantsNote)
	}
	return s, nil
}

// grantsUnusableByServer returns the keys of the grants that need a host call, which WASI does not have.
// JavaScript has fetch.
func grantsUnusableByServer(spec *Spec, canFetch bool) (keys []string) {
	for key, granted := range map[string]bool{
		"allow.hosts": len(spec.Allow.Hosts) > 0 && !canFetch,
		"allow.state": spec.Allow.State,
		"allow.tools": len(spec.Allow.Tools) > 0,
		"model":       spec.Model != "",
	} {
		if granted {
			keys = append(keys, key)
		}
	}
	for name, secret := range spec.Secrets {
		if secret.Host != "" && !canFetch {
			keys = append(keys, "secrets."+name)
		}
	}
	slices.Sort(keys)
	return keys
}

// withGrantsNote returns the catalogue, or a copy that has the note on grants.
func (s *mcpServer) withGrantsNote(catalogue *tool.Catalogue) *tool.Catalogue {
	if s.grantsNote == "" || catalogue == nil {
		return catalogue
	}
	noted := *catalogue
	noted.Notes = append([]string{s.grantsNote}, noted.Notes...)
	return &noted
}

// Run replaces a hung instance itself. If it left that to its supervisor, calls would fail meanwhile.
func (s *mcpServer) Run(ctx context.Context, publish func(*tool.Catalogue)) error {
	defer s.code.release()
	var hung *hangCheck // the check that ended the last instance
	for {
		err := s.client.Run(ctx, func(catalogue *tool.Catalogue) {
			publish(s.withGrantsNote(catalogue))
			s.endCheck(hung)
		})
		check := s.check.Load()
		if check == nil || check == hung || !check.killed.Load() || ctx.Err() != nil {
			s.endCheck(check)
			return err
		}
		hung = check
		s.plugin.log.Warn("plugin restarted, because it hung in a call that was given up")
	}
}

// Call waits for any [hangCheck], and starts one if it is interrupted.
func (s *mcpServer) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if check := s.check.Load(); check != nil && !check.wait(ctx) {
		return tool.Result{}, tool.Interrupted(ctx, tool.NotRun)
	}
	if call.Method == tool.Subscribe {
		return s.client.Call(ctx, call)
	}
	number := s.calls.add()
	result, err := s.client.Call(ctx, call)
	s.calls.remove(number)
	if err != nil && ctx.Err() != nil {
		s.startCheck(number)
	}
	return result, err
}

// start runs an instance in the background. The MCP client calls it.
func (s *mcpServer) start(ctx context.Context) (Pipes, error) {
	// Only with a real pipe can the guest choose not to block, as one with goroutines must.
	stdinReader, stdinWriter, err := os.Pipe()
	if err != nil {
		return Pipes{}, err
	}
	stdoutReader, stdoutWriter := io.Pipe()
	ctx, kill := context.WithCancelCause(ctx)
	s.kill.Store(&kill)
	// Closing the pipes wakes a guest that is blocked on either.
	context.AfterFunc(ctx, func() {
		stdinWriter.Close()
		stdoutWriter.Close()
	})
	var exitErr error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer stdinReader.Close()
		defer kill(nil)
		exitErr = s.runInstance(ctx, stdinReader, stdoutWriter)
	}()
	stop := func() error {
		timer := time.AfterFunc(exitTimeout, func() { kill(nil) })
		defer timer.Stop()
		<-exited
		return exitErr
	}
	return Pipes{In: stdinWriter, Out: stdoutReader, Stop: stop}, nil
}

// runInstance runs the module's _start or its bundle, and returns why it ended.
func (s *mcpServer) runInstance(ctx context.Context, stdin *os.File, stdout io.Writer) error {
	// The instances in its way may be other servers, which never end, so it waits only as a nested call does.
	granted, err := s.plugin.admit(ctx, 1)
	if err != nil {
		return errors.New(s.plugin.redactedError(err).Message)
	}
	defer granted.release()
	inst := newInstance(s.plugin, s.code)
	defer inst.close()
	inst.activity = &s.activity
	stdout = outputWriter{instance: inst, to: io.MultiWriter(&s.activity, stdout)}
	stderr := outputWriter{instance: inst, to: &inst.stderr}
	config := s.withArgsAndEnvironment(inst.moduleConfig()).
		WithStdin(stdin).
		WithStdout(stdout).
		WithStderr(stderr)
	err = inst.invoke(&invocation{ctx: ctx}, func(ctx context.Context) (err error) {
		if s.code.js != nil {
			err = serveJS(ctx, inst, stdin, stdout, stderr)
		} else {
			err = inst.instantiate(ctx, config, "_start")
		}
		if err != nil {
			return err
		}
		return sys.NewExitError(0) // To return is an exit too.
	})
	// Only the text is kept, since it is the MCP client that knows each call's outcome.
	return errors.New(s.plugin.redactedError(err).Message)
}

// serverEnvironment returns a server's config, and the secrets that it may read.
func serverEnvironment(spec *Spec) map[string]string {
	environment := map[string]string{}
	maps.Copy(environment, spec.Config)
	for name, secret := range spec.Secrets {
		if secret.Host == "" {
			environment[name] = secret.Value
		}
	}
	return environment
}

func (s *mcpServer) withArgsAndEnvironment(config wazero.ModuleConfig) wazero.ModuleConfig {
	spec := &s.plugin.spec
	environment := serverEnvironment(spec)
	for _, name := range slices.Sorted(maps.Keys(environment)) {
		config = config.WithEnv(name, environment[name])
	}
	args := append([]string{s.plugin.name}, spec.Args...)
	return config.WithArgs(args...)
}
