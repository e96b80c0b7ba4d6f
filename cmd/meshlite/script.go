package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/arguments"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

type runCommand struct {
	*app
	request admin.CallRequest
	format  resultFormat
	quiet   bool
	verbose bool
	noInput bool
}

func newRunCommand(a *app) *cobra.Command {
	c := &runCommand{app: a}
	cmd := &cobra.Command{
		Use:   "run FILE",
		Short: "Run a script that calls tools",
		Long: `Run a script in the sandbox, and print what it returns. With -, the script comes from stdin.

The file is the body of an async function, in JavaScript or TypeScript:

  const notes = await tools.notes__list({});
  return notes.length;

What it prints with console.log goes to stderr, as does progress. The tools' questions are
asked at the prompt, and Ctrl-C cancels.`,
		Example: "meshlite run report.ts\necho 'return Object.keys(tools)' | meshlite run - --as token:ci",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.run),
	}
	flags := cmd.Flags()
	flags.Var(identityFlag{&c.request.As}, "as", "make the calls as this `identity`, such as token:ci or local")
	flags.Var(durationFlag{&c.request.Timeout}, "timeout", "give up after this long")
	flags.BoolVarP(&c.quiet, "quiet", "q", false, "show no progress")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "show the tools' log messages")
	flags.BoolVar(&c.noInput, "no-input", false, "tell the tools that nobody will answer questions")
	c.format.addFlags(cmd)
	return cmd
}

func (c *runCommand) run(ctx context.Context, args []string) error {
	path := args[0]
	code, guessed, err := arguments.ReadText(path, c.in.Reader(ctx))
	if errors.Is(err, arguments.ErrBinary) {
		return fmt.Errorf("%s is binary, and a script is JavaScript or TypeScript", path)
	}
	if err != nil {
		return err
	}
	if guessed {
		c.err.Warnf("%s is not in UTF-8, and was read as Windows-1252", path)
	}
	c.request.WantProgress = !c.quiet
	c.request.Answers = !c.noInput
	c.request.Dir, _ = os.Getwd() // only a server with "share": "caller" uses it
	if c.verbose {
		c.request.LogLevel = "debug"
	}
	err = c.launcher.WithNode(ctx, daemon.AllSources, func(client *admin.Client) error {
		return c.runOn(ctx, client, path, string(code))
	})
	if c.format.json {
		c.printJSONFailure(err)
	}
	return err
}

func (c *runCommand) runOn(ctx context.Context, client *admin.Client, path, code string) error {
	listener := admin.Listener{Notice: c.showNotice, Question: c.newPrompt(path).Answer}
	result, err := admin.RunScript.Stream(ctx, client, admin.ScriptRequest{Code: code, Options: c.request}, listener)
	if errors.Is(err, terminal.ErrInterrupted) {
		return errors.New("the script was cancelled; 'meshlite calls' shows which of its calls had run")
	}
	if tool.CodeOf(err) == tool.NotFound && c.request.As != "" {
		return tool.Errorf(tool.Denied, tool.NotRun, "%s may not use %s, which runs scripts", c.request.As, runtime.ScriptAddress)
	}
	if err != nil {
		return err
	}
	if c.format.json {
		return c.printResult(result, c.format)
	}

	// Only the first text is the value, which a pipe should get alone.
	var body struct{ Content []json.RawMessage }
	if json.Unmarshal(result, &body) != nil || len(body.Content) == 0 {
		return c.printResult(result, c.format)
	}
	c.err.Clear()
	for _, item := range body.Content[1:] {
		c.err.Line(strings.TrimSuffix(rawjson.GetString(item, "text"), "\n"))
	}
	first := slices.Concat([]byte("["), body.Content[0], []byte("]"))
	return c.printResult(rawjson.Set(result, "content", first), c.format)
}
