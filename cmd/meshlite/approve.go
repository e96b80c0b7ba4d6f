package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime"
)

type approveCommand struct {
	*app
	yes, dryRun, asJSON bool
}

func newApproveCommand(a *app) *cobra.Command {
	c := &approveCommand{app: a}
	cmd := &cobra.Command{
		Use:   "approve SOURCE [TOOL]",
		Short: "Show how a pinned source's tools have changed, and approve them",
		Long: `Show how the held tools of a source with "pin": true differ from what was approved, and
approve just what was shown. At a terminal it asks first.`,
		Example:           "meshlite approve github\nmeshlite approve github create_issue --dry-run",
		Args:              argsBetween(1, 2),
		ValidArgsFunction: a.completeSources,
		RunE:              runE(c.run),
	}
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only show the differences")
	cmd.MarkFlagsMutuallyExclusive("yes", "dry-run")
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *approveCommand) run(ctx context.Context, args []string) error {
	if len(args) == 1 {
		args = strings.SplitN(args[0], "/", 2) // It may be a tool's address.
	}
	source := args[0]
	if source == "" {
		return usagef("SOURCE is empty")
	}
	return c.launcher.WithNode(ctx, daemon.OnlySource(source), func(client *admin.Client) error {
		done := c.err.Busy("Waiting for " + source + " to start")
		held, err := admin.HeldTools.Do(ctx, client, source)
		done()
		if err == nil && len(held) == 0 {
			err = checkHasTools(ctx, client, source)
		}
		if err == nil && len(args) > 1 {
			held, err = onlyHeldTool(held, source, args[1])
		}
		if err != nil {
			return err
		}
		if err := c.show(held); err != nil {
			return err
		}
		c.explainRemovals(source, held)
		if len(held) == 0 {
			c.err.Printf("No tool of %s is held.\n", source)
		}
		if len(held) == 0 || c.dryRun {
			return nil
		}
		return c.approve(ctx, client, held)
	})
}

// checkHasTools fails for a source that holds nothing only because it has never started.
func checkHasTools(ctx context.Context, client *admin.Client, name string) error {
	const wait = false
	status, err := admin.Status.Do(ctx, client, wait)
	for _, source := range status.Sources {
		isUp := source.State == runtime.SourceReady || source.State == runtime.SourceIdle
		if source.Node == "" && source.Name == name && !isUp {
			return fmt.Errorf("%s is down, so what it offers now is not known: %s", name, source.Error)
		}
	}
	return err
}

func onlyHeldTool(held []runtime.HeldTool, source, name string) ([]runtime.HeldTool, error) {
	var names []string
	for _, tool := range held {
		names = append(names, tool.Name)
	}
	i := slices.Index(names, name)
	if i < 0 && name != "" {
		i = slices.IndexFunc(held, func(tool runtime.HeldTool) bool { return tool.Renamed == name })
	}
	if i < 0 {
		return nil, fmt.Errorf("%s holds no tool named %q%s", source, name, suggest.Hint(name, names))
	}
	return held[i : i+1], nil
}

// show fails if the differences could not be written, since nobody has then seen them.
func (c *approveCommand) show(held []runtime.HeldTool) error {
	if c.asJSON {
		return c.out.JSON(held)
	}
	for _, tool := range held {
		state := "has changed"
		if tool.New {
			state = "is new"
		}
		c.out.Printf("%s/%s %s:\n", tool.Source, terminal.Visible(tool.Name), state)
		for _, change := range tool.Changes {
			if len(change.Path) > 0 {
				c.out.Printf("  %s\n", formatPath(change.Path))
			}
			c.showValue(terminal.Red, "  -", change.Old)
			c.showValue(terminal.Green, "  +", change.New)
			if change.New != nil && !rawjson.Has(tool.Definition, change.Path) {
				c.out.Printf("  Only some identities are given this, so once it is approved none is shown this part.\n")
			}
		}
	}
	return c.out.Err()
}

// explainRemovals says why a part may seem to be removed. Identities' own texts are not stored, so they
// cannot be shown by a node that has started since.
func (c *approveCommand) explainRemovals(source string, held []runtime.HeldTool) {
	isRemoval := func(change runtime.DefinitionChange) bool { return change.New == nil }
	hasRemoval := func(tool runtime.HeldTool) bool { return slices.ContainsFunc(tool.Changes, isRemoval) }
	if !slices.ContainsFunc(held, hasRemoval) {
		return
	}
	cfg, _ := c.config.Read() // A running node does without the file.
	if cfg.Servers[source].Credentials == "caller" {
		c.err.Printf("A part is also removed if identities are given different values for it. Only those of the identities that have used %s since it started are shown.\n", source)
	}
}

// showValue prints JSON with a mark on each line. Its strings stay quoted, so none can pass for a line of ours.
func (c *approveCommand) showValue(style terminal.Style, mark string, value json.RawMessage) {
	var indented bytes.Buffer
	if json.Indent(&indented, value, "", "  ") != nil {
		return // There is no value on this side.
	}
	for line := range strings.SplitSeq(indented.String(), "\n") {
		c.out.Labelled(style, mark, terminal.Visible(line))
	}
}

func formatPath(keys []string) string {
	var parts []string
	for _, key := range keys {
		if key == "" || strings.ContainsAny(key, `. "`) {
			key = strconv.Quote(key)
		}
		parts = append(parts, terminal.Visible(key))
	}
	return strings.Join(parts, ".")
}

func (c *approveCommand) approve(ctx context.Context, client *admin.Client, held []runtime.HeldTool) error {
	count := human.Count(len(held), "tool")
	if !c.yes && c.err.IsTerminal() && term.IsTerminal(int(os.Stdin.Fd())) {
		c.err.Printf("Approve %s? [y/N] ", count)
		answer, _ := c.in.Line(ctx) // The end of the input, or an interrupt, is a no.
		if !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
			return errors.New("nothing was approved")
		}
	}
	for i, tool := range held {
		held[i] = runtime.HeldTool{Source: tool.Source, Name: tool.Name, Digest: tool.Digest}
	}
	if _, err := admin.Approve.Do(ctx, client, held); err != nil {
		return err
	}
	c.err.Printf("Approved %s.\n", count)
	return nil
}
