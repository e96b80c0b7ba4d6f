package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/bridge"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/internal/logqueue"
	"github.com/meshlite/meshlite/runtime"
)

// views are the values of --expose.
var views = []string{"all", "search", "code"}

type serveCommand struct {
	*app
	cmd     *cobra.Command
	options daemon.Options
	stdio   bool
	editor  runtime.StreamOptions // with stdio, how the editor is served
}

func newServeCommand(a *app) *cobra.Command {
	c := &serveCommand{app: a}
	cmd := &cobra.Command{
		Use:        "serve",
		SuggestFor: []string{"start", "up"},
		Short:      "Run a node",
		Long: `Run a node, and serve its tools over HTTP.

It reloads the configuration when the file changes, and on SIGHUP. On SIGINT or SIGTERM
it finishes its calls and exits; a second signal cuts that short.

With --stdio it is a bridge from an editor to the data folder's node. If there is no
node, it starts one in the background, which exits after its last client, or makes way
for 'meshlite serve'. If the node stops, the bridge goes on with the next one.`,
		Example: "meshlite serve\nmeshlite serve --config team.json --listen 127.0.0.1:8080\nmeshlite serve --stdio",
		Args:    argsBetween(0, 0),
		RunE:    runE(c.run),
	}
	c.cmd = cmd
	flags := cmd.Flags()
	flags.StringVar(&c.options.Listen, "listen", "", "`host:port` of the MCP endpoint (default "+config.DefaultListen+")")
	flags.StringVar(&c.options.MonitorListen, "monitor-listen", "", "`host:port` for /healthz, /readyz, /metrics and /ui (default: beside the MCP endpoint)")
	flags.BoolVar(&c.stdio, "stdio", false, "speak MCP on stdin and stdout")
	flags.Var(identityFlag{&c.editor.Identity}, "as", "with --stdio, judge the calls as this `identity` (default local)")
	addChoiceFlag(cmd, &c.editor.Expose, "expose", "with --stdio, show the editor all tools, a search or code mode: `all|search|code`", views...)
	flags.StringVar(&c.options.TLS.Cert, "tls-cert", "", "serve HTTPS with the certificate in this PEM `file`")
	flags.StringVar(&c.options.TLS.Key, "tls-key", "", "PEM `file` of the certificate's key")
	addChoiceFlag(cmd, &c.options.Log.Format, "log-format", "`format` of the log: text (the default) or json", daemon.LogFormats...)
	addChoiceFlag(cmd, &c.options.Log.Level, "log-level", "least `level` logged: debug, info (the default), warn or error", daemon.LogLevels...)
	flags.BoolVar(&c.options.Background, daemon.BackgroundFlag, false, "exit after the last client")
	_ = flags.MarkHidden(daemon.BackgroundFlag)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (c *serveCommand) run(ctx context.Context, _ []string) error {
	if err := c.options.Check(); err != nil {
		return usageError{err}
	}
	if c.stdio {
		return c.bridge(ctx)
	}
	if c.editor.Identity != "" || c.editor.Expose != "" {
		return usagef("--as and --expose need --stdio")
	}
	logQueue := new(logqueue.Queue)
	defer logQueue.Flush()
	if err := c.launcher.Serve(ctx, c.options, logQueue); err != nil {
		// This too is queued, so that a full stderr cannot keep the process from exiting.
		logQueue.Do(func() { c.printError(err) })
		return errReported
	}
	return nil
}

// bridge connects stdin and stdout to the data folder's node, which it starts if need be.
func (c *serveCommand) bridge(ctx context.Context) error {
	c.editor.Dir, _ = os.Getwd()       // an editor with no folder is still served
	cfg, _ := c.launcher.Config.Read() // a running node needs no file
	return bridge.Run(c.abort, bridge.Config{
		// An interrupt ends the input, so that the running calls are still answered.
		In:      c.in.Reader(ctx),
		Out:     c.out.Raw(),
		Editor:  c.editor,
		Message: cfg.Limits.WithDefaults().Message,
		FindNode: func(ctx context.Context, patience time.Duration) (*admin.Client, error) {
			return c.launcher.AwaitNext(ctx, patience, c.nodeFlags()...)
		},
		Warn:        func(err error) { c.err.Warnf("%v", err) },
		Interrupted: ctx,
	})
}

// nodeFlags returns the flags given to a bridge that are meant for the node behind it.
func (c *serveCommand) nodeFlags() []string {
	bridgeFlags := []string{"stdio", "as", "expose"}
	var words []string
	c.cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !slices.Contains(bridgeFlags, flag.Name) {
			words = append(words, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return words
}
