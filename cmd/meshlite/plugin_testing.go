package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/project"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

type pluginTestCommand struct {
	*app
	pattern string
	values  []string // of --set

	passed, failed int
}

func newPluginTestCommand(a *app) *cobra.Command {
	c := &pluginTestCommand{app: a}
	cmd := &cobra.Command{
		Use:   "test [DIR | FILE]",
		Short: "Run a TypeScript plugin's tests",
		Long: `Run the tests in one file, or in the *.test.ts files of a folder, by default this one. They
run in the sandbox with no grants, and need no Node.`,
		Example: "meshlite plugin test greeter\nmeshlite plugin test greeter/index.test.ts --run greets",
		Args:    argsBetween(0, 1),
		RunE:    runE(c.run),
	}
	cmd.Flags().StringVar(&c.pattern, "run", "", "only the tests whose names fit this regular `expression`")
	cmd.Flags().StringArrayVar(&c.values, "set", nil, "give the plugin a config value while it loads, as `key=value` (repeatable)")
	return cmd
}

func (c *pluginTestCommand) run(ctx context.Context, args []string) error {
	chosen, err := regexp.Compile(c.pattern)
	if err != nil {
		return usagef("--run: %w", err)
	}
	values, err := parseAssignments("set", c.values)
	if err != nil {
		return err
	}
	files, err := project.TestFiles(filepath.Clean(optionalArg(args)))
	if err != nil {
		return err
	}
	node, err := c.newBareNode(slog.New(printedLines{c.err}))
	if err != nil {
		return err
	}
	defer node.Close()

	// The files stay loaded, so that the engine is compiled once.
	for i, file := range files {
		err := c.testFile(ctx, node, fmt.Sprint("tests", i+1), runtime.Plugin{Path: file, Config: values}, chosen)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			c.report(file, err)
		}
	}
	switch {
	case c.failed > 0:
		return fmt.Errorf("%d failed, %d passed", c.failed, c.passed)
	case c.passed == 0:
		return fmt.Errorf("no test fits %q", c.pattern)
	}
	c.out.Printf("%d passed\n", c.passed)
	return nil
}

// testFile loads a file of tests, which is a plugin with a tool for each, and calls those that are chosen.
func (c *pluginTestCommand) testFile(ctx context.Context, node *runtime.Node, source string, plugin runtime.Plugin, chosen *regexp.Regexp) error {
	if err := node.AddPlugin(ctx, source, plugin); err != nil {
		return err
	}
	names := testNames(ctx, node, source)
	if len(names) == 0 {
		return errors.New(`it has no tests: register them with test() of "meshlite/testing"`)
	}
	for i := 0; i < len(names) && ctx.Err() == nil; i++ {
		if !chosen.MatchString(names[i]) {
			continue
		}
		result, err := node.Call(ctx, tool.Address("", source, fmt.Sprint(i)), nil)
		if err == nil && result.IsError {
			err = errors.New(result.Text())
		}
		c.report(plugin.Path+": "+names[i], err)
	}
	return nil
}

// testNames returns the names of a source's tests, by their numbers.
func testNames(ctx context.Context, node *runtime.Node, source string) map[int]string {
	names := map[int]string{}
	for _, listed := range node.Tools(ctx) {
		var definition struct {
			Title string
			Meta  struct {
				Number *int `json:"meshlite/test"`
			} `json:"_meta"`
		}
		_ = json.Unmarshal(listed.Definition, &definition) // What cannot be read is no test.
		if strings.HasPrefix(listed.Address, source+"/") && definition.Meta.Number != nil {
			names[*definition.Meta.Number] = definition.Title
		}
	}
	return names
}

func (c *pluginTestCommand) report(name string, err error) {
	if err == nil {
		c.passed++
		c.out.Line("ok    " + name)
		return
	}
	c.failed++
	c.out.Printf("FAIL  %s\n      %s\n", name, strings.ReplaceAll(err.Error(), "\n", "\n      "))
}

// printedLines is a log handler that shows what plugins print, and nothing else.
type printedLines struct{ to *terminal.Writer }

func (printedLines) Enabled(context.Context, slog.Level) bool { return true }

func (h printedLines) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h printedLines) WithGroup(string) slog.Handler { return h }

func (h printedLines) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if record.Message == "plugin output" && attr.Key == "text" {
			h.to.Line(attr.Value.String())
		}
	}
	return nil
}
