package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/arguments"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/project"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/prompt"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

type callCommand struct {
	*app
	flags   *pflag.FlagSet
	request admin.CallRequest
	format  resultFormat
	plugin  pluginFlags
	detach  bool
	quiet   bool
	verbose bool
	noInput bool
}

func newCallCommand(a *app) *cobra.Command {
	c := &callCommand{app: a}
	cmd := &cobra.Command{
		Use:   "call ADDRESS [JSON | @FILE | -] [KEY=VALUE...]",
		Short: "Call a tool",
		Long: `Call a tool by its address or its MCP name, and print its result.

The arguments are one JSON object, typed out, in @FILE or on stdin (-), and any of:

  key=value   read as the type that the tool's schema gives the key
  key=@FILE   the text of a file, or of stdin (@-)
  key:=JSON   exactly this JSON
  a.b=value   a member of an object; a repeated key makes a list

Progress goes to stderr, the tool's questions are asked at the prompt, and Ctrl-C cancels.
The run of a durable tool outlasts Ctrl-C and --timeout, which end the wait and print its task's id.`,
		Example: `meshlite call notes/add '{"text": "hello"}'
meshlite call notes/add text=@today.md
meshlite call --detach gpu/render scene=@scene.json --tag +near
meshlite call --plugin notes.wasm --allow-state add text=hello`,
		Args:              argsBetween(1, anyNumber),
		ValidArgsFunction: a.completeCall,
		RunE:              runE(c.run),
	}
	c.flags = cmd.Flags()
	c.flags.Var(identityFlag{&c.request.As}, "as", "make the call as this `identity`, such as token:ci or local")
	c.flags.Var(durationFlag{&c.request.Timeout}, "timeout", "give up after this long")
	c.flags.StringVar(&c.request.IdempotencyKey, "idempotency-key", "", "run once for this `key`, and give the same result again for 24 hours")
	c.flags.BoolVar(&c.detach, "detach", false, "run it as a task, and print the task's id")
	c.flags.BoolVarP(&c.quiet, "quiet", "q", false, "show no progress")
	c.flags.BoolVarP(&c.verbose, "verbose", "v", false, "show the tool's log messages")
	c.flags.BoolVar(&c.noInput, "no-input", false, "tell the tool that nobody will answer questions")
	addSelectorFlags(cmd, &c.request.Select)
	c.format.addFlags(cmd)
	c.plugin.addFlags(cmd)
	_ = cmd.RegisterFlagCompletionFunc("model", a.completeModels)
	cmd.MarkFlagsMutuallyExclusive("detach", "plugin")
	cmd.MarkFlagsMutuallyExclusive("detach", "raw")
	return cmd
}

func (c *callCommand) run(ctx context.Context, args []string) error {
	if err := c.plugin.check(c.flags); err != nil {
		return err
	}
	err := c.call(ctx, args[0], args[1:])
	if c.format.json && !c.detach {
		c.printJSONFailure(err)
	}
	return err
}

// call completes the request, and makes it on the kind of node that the flags ask for.
func (c *callCommand) call(ctx context.Context, name string, typed []string) error {
	words, err := c.readWords(ctx, typed)
	if err != nil {
		return err
	}
	c.request.Name = name
	c.request.WantProgress = !c.quiet
	c.request.Answers = !c.noInput
	c.request.Dir, _ = os.Getwd() // only a server with "share": "caller" uses it
	if c.verbose {
		c.request.LogLevel = "debug"
	}
	use := func(client *admin.Client) error { return c.callOn(ctx, client, words) }
	switch {
	case c.plugin.path != "":
		c.request.Name = c.plugin.address(name)
		err := c.withPlugin(ctx, use)
		return withGrantAdvice(err)
	case c.detach:
		client, err := c.launcher.EnsureRunning(ctx)
		if err != nil {
			return err
		}
		return use(client)
	default:
		err := c.launcher.WithNode(ctx, daemon.OnlySource(name), use)
		if !errors.Is(err, errNeedsLastingNode) {
			return err
		}
		client, err := c.nodeFor(ctx, name)
		if err != nil {
			return err
		}
		return c.callDurable(ctx, client)
	}
}

// errNeedsLastingNode moves the call of a durable tool off a momentary node. That node would keep
// out the commands that signal the run, and cut a step short when the wait ended.
var errNeedsLastingNode = errors.New("a run needs a node that outlives this command")

// errToolAbsent is never shown, since the call itself says why a tool is not there.
var errToolAbsent = errors.New("the tool did not come")

func (c *callCommand) callOn(ctx context.Context, client *admin.Client, words arguments.Words) error {
	var called runtime.Tool
	client, err := c.launcher.Follow(ctx, client, func(client *admin.Client) (err error) {
		called, err = c.awaitTool(ctx, client)
		if err == nil && len(called.Definition) == 0 {
			return errToolAbsent // A node that makes way ends the wait too.
		}
		return err
	})
	if err != nil && !errors.Is(err, errToolAbsent) {
		return err
	}
	c.request.Arguments, err = c.buildArguments(ctx, arguments.ParseSchema(called.InputSchema), words)
	if err != nil {
		return err
	}
	isDurable := toolmarks.Of(called.Definition).Durable
	switch {
	case c.detach:
		return c.startTask(ctx, client)
	case isDurable && client.Info.IsMomentary() && c.plugin.path == "":
		return errNeedsLastingNode
	case isDurable:
		return c.callDurable(ctx, client)
	}
	listener := admin.Listener{Notice: c.showNotice, Question: c.newPrompt(c.request.Name).Answer}
	result, err := admin.Call.Stream(ctx, client, c.request, listener)
	if errors.Is(err, terminal.ErrInterrupted) {
		return errors.New("the call was cancelled; it may have run in part")
	}
	if err != nil {
		return withNearTool(ctx, client, c.request.Name, err)
	}
	return c.printResult(result, c.format)
}

// startTask starts the call as a task, and prints its id.
func (c *callCommand) startTask(ctx context.Context, client *admin.Client) error {
	var task runtime.Task
	var inDoubt error // A start that may have taken effect is not repeated.
	client, err := c.launcher.Follow(ctx, client, func(client *admin.Client) (err error) {
		task, err = admin.StartTask.Do(ctx, client, c.request)
		failure, ok := errors.AsType[*tool.Error](err)
		if errors.Is(err, admin.ErrNoNode) || ok && failure.Outcome == tool.NotRun {
			return err
		}
		inDoubt = err
		return nil
	})
	err = cmp.Or(err, inDoubt)
	if err != nil {
		return withNearTool(ctx, client, c.request.Name, err)
	}
	if c.format.json {
		return c.out.JSON(task)
	}
	c.out.Line(task.ID)
	return nil
}

// newPrompt returns a prompt for the questions of the tool at an address.
func (a *app) newPrompt(address string) prompt.Prompt {
	return prompt.Prompt{In: a.in, Out: a.err, Asker: address}
}

// showNotice shows a tool's progress or log message on stderr.
func (a *app) showNotice(method tool.Method, params json.RawMessage) error {
	var notice struct {
		Progress, Total float64
		Message, Level  string
		Data            json.RawMessage
	}
	if err := json.Unmarshal(params, &notice); err != nil {
		return nil // a malformed notice does not fail the call
	}
	switch {
	case method == tool.Log:
		text := string(notice.Data)
		_ = json.Unmarshal(notice.Data, &text) // what is not a string is shown as JSON
		a.err.Line(notice.Level + ": " + text)
	case method == tool.Progress && notice.Total > 0:
		a.err.Transient(progressBar(notice.Progress/notice.Total) + " " + notice.Message)
	case method == tool.Progress:
		a.err.Transient(fmt.Sprintf("[%g] %s", notice.Progress, notice.Message))
	}
	return nil
}

func progressBar(fraction float64) string {
	const width = 20
	fraction = min(max(fraction, 0), 1)
	filled := int(fraction * width)
	return fmt.Sprintf("[%s%s] %.0f%%", strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*fraction)
}

func (a *app) readWords(ctx context.Context, typed []string) (arguments.Words, error) {
	words, err := arguments.Read(typed, a.in.Reader(ctx))
	for _, path := range words.Guessed {
		a.err.Warnf("%s is not in UTF-8, and was read as Windows-1252", path)
	}
	return words, asUsageError(ctx, err)
}

// asUsageError makes a failure to read typed words one of usage, unless it comes from a file or an interrupt.
func asUsageError(ctx context.Context, err error) error {
	_, isFileError := errors.AsType[*os.PathError](err)
	if err != nil && !isFileError && ctx.Err() == nil {
		return usageError{err}
	}
	return err
}

// buildArguments returns the JSON of a call's arguments, as typed or as piped in.
func (c *callCommand) buildArguments(ctx context.Context, schema arguments.Schema, words arguments.Words) (json.RawMessage, error) {
	mayBePiped := words.Empty() && isRedirected(os.Stdin)
	if mayBePiped && !schema.TakesNothing() && c.objectIsPiped(ctx) {
		var err error
		words, err = c.readWords(ctx, []string{"-"})
		if err != nil {
			return nil, err
		}
	}
	data, err := words.JSON(schema)
	if err != nil {
		return nil, usageError{err}
	}
	return data, nil
}

// awaitTool returns the tool once its source has started. For one that never
// comes it returns the zero Tool, and leaves the call to report the reason.
func (c *callCommand) awaitTool(ctx context.Context, client *admin.Client) (runtime.Tool, error) {
	notReady := tool.Errorf(tool.Timeout, tool.NotRun, "%s was not ready within %v", c.request.Name, c.request.Timeout)
	ctx, cancel := withOptionalTimeout(ctx, c.request.Timeout, notReady)
	defer cancel()
	done := c.err.Busy("Waiting for " + c.request.Name + " to start…")
	defer done()
	return admin.AwaitTool.Do(ctx, client, c.request.Name)
}

// isRedirected reports whether a file is neither a terminal nor the null device.
func isRedirected(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

// pipeTimeout bounds the wait for arguments that were not announced with "-": a pipe that a
// script merely inherited may never end.
const pipeTimeout = time.Second

// objectIsPiped reports whether stdin holds arguments, as opposed to answers for the prompt.
func (c *callCommand) objectIsPiped(ctx context.Context) bool {
	wait, cancel := context.WithTimeout(ctx, pipeTimeout)
	defer cancel()
	start, err := c.in.Peek(wait)
	if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
		c.err.Warnf("nothing came on stdin, so the call has no arguments; give - to wait for them, or {} for none")
	}
	start, _ = configfile.ToUTF8(start)
	return bytes.HasPrefix(bytes.TrimSpace(start), []byte("{"))
}

// pluginFlags describe a plugin that "call --plugin" runs with no configuration.
type pluginFlags struct {
	path    string
	memory  string
	model   string
	allow   runtime.Allow
	folders []string // of --allow-path
	values  []string // of --set
	secrets []string
}

func (f *pluginFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "plugin", "", "call a tool of the plugin at this `path`: a module, Go or TypeScript sources, or oci://…")
	flags.BoolVar(&f.allow.State, "allow-state", false, "grant the plugin state, which lasts only if --data-dir is given")
	flags.StringSliceVar(&f.allow.Hosts, "allow-host", nil, "grant it HTTP to this `host` (repeatable)")
	flags.StringArrayVar(&f.folders, "allow-path", nil, "grant it a folder, as `/guest=ro:./host` or rw: (repeatable)")
	flags.StringSliceVar(&f.allow.Tools, "allow-tool", nil, "grant it the configuration's tools that fit this `pattern` (repeatable)")
	flags.StringArrayVar(&f.values, "set", nil, "give it a config value, as `key=value` (repeatable)")
	flags.StringArrayVar(&f.secrets, "secret", nil, "give it a secret, as `name=value`, or name alone to take it from the environment (repeatable)")
	flags.StringVar(&f.model, "model", "", "have the configuration's model of this `name` answer when it asks one")
	flags.StringVar(&f.memory, "memory", "", "bound its memory to this `size`, such as 64MiB")
}

// check refuses the plugin's flags without --plugin.
func (f *pluginFlags) check(flags *pflag.FlagSet) error {
	for _, name := range []string{"allow-state", "allow-host", "allow-path", "allow-tool", "set", "secret", "memory", "model"} {
		if f.path == "" && flags.Changed(name) {
			return usagef("--%s needs --plugin", name)
		}
	}
	return nil
}

// name is the source name that the plugin gets: that of its file, folder or repository.
func (f *pluginFlags) name() string {
	location := f.path
	if absolute, err := filepath.Abs(location); err == nil && !strings.Contains(location, "://") {
		location = filepath.ToSlash(absolute)
	}
	location = strings.TrimSuffix(location, "/"+project.ModuleName)
	name := path.Base(location)
	if extension := path.Ext(name); extension == ".wasm" || js.IsSource(f.path) {
		name = strings.TrimSuffix(name, extension)
	}
	if i := strings.IndexAny(name, ":@"); i >= 0 { // a reference's tag or digest
		name = name[:i]
	}
	if tool.CheckName(name) != nil {
		return "plugin"
	}
	return name
}

// address returns the address of one of the plugin's tools, which may be given as one already.
func (f *pluginFlags) address(toolName string) string {
	return tool.Address("", f.name(), strings.TrimPrefix(toolName, f.name()+"/"))
}

// describe returns the plugin's entry for a configuration.
func (f *pluginFlags) describe() (plugin runtime.Plugin, err error) {
	plugin = runtime.Plugin{Path: f.path, Allow: f.allow, Model: f.model, Secrets: map[string]runtime.Secret{}}
	plugin.Allow.Paths, err = parseAssignments("allow-path", f.folders)
	if err != nil {
		return plugin, err
	}
	plugin.Config, err = parseAssignments("set", f.values)
	if err != nil {
		return plugin, err
	}
	for _, word := range f.secrets {
		name, value, given := strings.Cut(word, "=")
		if !given {
			value, given = os.LookupEnv(name)
			if !given {
				return plugin, usagef("a --secret has no =value, and no environment variable has its name")
			}
		}
		plugin.Secrets[name] = runtime.Secret{Value: value}
	}
	if f.memory != "" {
		plugin.Memory, err = configfile.ParseSize(f.memory)
		if err != nil {
			return plugin, usagef("--memory: %w", err)
		}
	}
	return plugin, nil
}

// withPlugin calls use with a client of a node that has the plugin, and is apart from
// any that is running. It has the configuration's sources only if the plugin may call some.
func (c *callCommand) withPlugin(ctx context.Context, use func(*admin.Client) error) error {
	plugin, err := c.plugin.describe()
	if err != nil {
		return err
	}
	cfg := runtime.Config{DataDir: c.config.DataDir, Plugins: map[string]runtime.Plugin{}}
	cfg.JS.Engine = c.enginePath()
	// A data folder that lasts is encrypted as it is for any other command. The plugin can run without a valid file.
	if file, err := c.config.Read(); err == nil && cfg.DataDir != "" {
		cfg.Store.EncryptionKey = file.Store.EncryptionKey
		cfg.Store.PreviousEncryptionKey = file.Store.PreviousEncryptionKey
	}
	if len(plugin.Allow.Tools) > 0 || plugin.Model != "" {
		file, err := c.config.Read()
		if err != nil {
			return err
		}
		isReplaced := func(source runtime.ConfiguredSource) bool { return source.Name == c.plugin.name() }
		cfg.SetSources(slices.DeleteFunc(file.Sources(), isReplaced))
	}
	cfg.Plugins[c.plugin.name()] = plugin
	// Only a data folder can have peers, and so a model that the configuration does not.
	if plugin.Model != "" && cfg.DataDir == "" {
		if err := checkModelExists(cfg, plugin.Model); err != nil {
			return err
		}
	}
	daemon.OnlySource(c.plugin.name())(&cfg)
	if c.verbose {
		cfg.Logger = slog.New(slog.NewTextHandler(c.err, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return c.launcher.WithNewNode(ctx, cfg, use)
}

// withGrantAdvice names the flags, since a refusal speaks of the configuration's keys.
func withGrantAdvice(err error) error {
	if tool.CodeOf(err) == tool.Denied {
		return fmt.Errorf("%w\nWith --plugin, the grants are --allow-state, --allow-host, --allow-path and --allow-tool", err)
	}
	return err
}
