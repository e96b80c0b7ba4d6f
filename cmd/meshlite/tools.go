package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/arguments"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

type toolsCommand struct {
	*app
	flags   *pflag.FlagSet
	explain admin.CallRequest // its Name is "" without --explain
	list    admin.ToolsRequest
	asJSON  bool
}

func newToolsCommand(a *app) *cobra.Command {
	c := &toolsCommand{app: a}
	cmd := &cobra.Command{
		Use:        "tools [PATTERN]",
		SuggestFor: []string{"list", "ls", "search"},
		Short:      "List the tools, or describe one",
		Long: `List the tools whose addresses fit a pattern, in which * matches within one part and
** across parts. The name of a source or a node lists its tools, and the address of one
tool describes its arguments.`,
		Example:           "meshlite tools\nmeshlite tools notes/add\nmeshlite tools --search 'read a file' --as token:ci\nmeshlite tools --explain gpu/render --tag +near",
		Args:              argsBetween(0, 1),
		ValidArgsFunction: a.completeAddress,
		RunE:              runE(c.run),
	}
	c.flags = cmd.Flags()
	c.flags.StringVar(&c.explain.Name, "explain", "", "show which source would serve this `address`, and why")
	c.flags.StringVar(&c.list.Search, "search", "", "list the tools that best fit these `words`, the best first")
	c.flags.Var(callerFlag{&c.list}, "as", "list what this `identity` may use, such as token:ci, local or group:eng (repeatable, to add groups)")
	addSelectorFlags(cmd, &c.explain.Select)
	addJSONFlag(cmd, &c.asJSON)
	cmd.MarkFlagsMutuallyExclusive("explain", "as")
	cmd.MarkFlagsMutuallyExclusive("explain", "search")
	_ = cmd.RegisterFlagCompletionFunc("explain", a.completeAddress)
	return cmd
}

func (c *toolsCommand) run(ctx context.Context, args []string) error {
	pattern := optionalArg(args)
	explaining := c.explain.Name != ""
	selecting := c.flags.Changed("tag") || c.flags.Changed("version")
	switch {
	case selecting && !explaining:
		return usagef("--tag and --version need --explain")
	case explaining && pattern != "":
		return usagef("give a pattern or --explain, and not both")
	}
	scope := daemon.OnlySource(cmp.Or(c.explain.Name, pattern))
	return c.launcher.WithNode(ctx, scope, func(client *admin.Client) error {
		if _, err := c.settledStatus(ctx, client); err != nil {
			return err
		}
		if explaining {
			return c.explainChoice(ctx, client)
		}
		return c.listTools(ctx, client, pattern)
	})
}

var toolListing = listing[runtime.Tool]{
	header: []string{"ADDRESS", "MCP NAME", "DESCRIPTION"},
	row:    func(t runtime.Tool) []string { return []string{t.Address, t.Name, summary(t)} },
	empty:  "There are no tools.",
}

// summary returns the first line of a tool's description.
func summary(t runtime.Tool) string {
	line, _, _ := strings.Cut(strings.TrimSpace(t.Description), "\n")
	return line
}

// listTools lists the tools that fit a pattern, or describes the one tool that it names.
func (c *toolsCommand) listTools(ctx context.Context, client *admin.Client, pattern string) error {
	tools, err := admin.Tools.Do(ctx, client, c.list)
	if err != nil {
		return err
	}
	if named, ok := findTool(tools, pattern); ok && !c.asJSON {
		c.describeTool(named)
		return nil
	}
	c.warnOfUnreadySources(ctx, client)

	var matching []runtime.Tool
	for _, t := range tools {
		if pattern == "" || t.Name == pattern || tool.Match(addressPattern(pattern), t.Address) {
			matching = append(matching, t)
		}
	}
	if len(matching) == 0 && pattern != "" {
		return tool.Errorf(tool.NotFound, tool.NotRun, "no tool fits %q%s", pattern, nearTool(pattern, tools))
	}
	list := toolListing
	if c.list.Search != "" {
		list.empty = "No tool fits those words."
	} else if c.list.As != "" {
		list.empty = "There are no tools that " + string(c.list.As) + " may use."
	}
	return list.print(c.app, matching, c.asJSON)
}

func (c *toolsCommand) warnOfUnreadySources(ctx context.Context, client *admin.Client) {
	const awaitStart = false
	status, err := admin.Status.Do(ctx, client, awaitStart)
	if err != nil {
		return // the list is worth printing without the warnings
	}
	for _, source := range unreadySources(status) {
		reason := cmp.Or(source.Error, string(source.State))
		c.err.Warnf("%s is not ready: %s", source.Name, terminal.OneLine(reason))
	}
}

func (c *toolsCommand) describeTool(t runtime.Tool) {
	c.out.Labelled(terminal.Bold, t.Address, "("+t.Name+" to MCP clients)")
	if t.Description != "" {
		c.out.Line("\n" + t.Description)
	}
	c.out.Line("")
	schema := arguments.ParseSchema(t.InputSchema)
	argumentListing := listing[string]{
		header: []string{"ARGUMENT", "TYPE", "DEFAULT", "DESCRIPTION"},
		row: func(name string) []string {
			property := schema.Property(name)
			defaultValue := string(property.Default())
			if schema.Requires(name) {
				defaultValue = "(required)"
			}
			return []string{name, property.Summary(), defaultValue, property.Description()}
		},
		empty: "It takes no arguments.",
	}
	argumentListing.printText(c.app, schema.Names())
}

var candidateListing = listing[runtime.Candidate]{
	header: []string{"NODE", "SOURCE", "VERSION", "TAGS", "HOPS", "CALLS", "RESULT", "WHY"},
	row: func(c runtime.Candidate) []string {
		result := "passed over"
		if c.Chosen {
			result = "chosen"
		}
		return []string{
			c.Node, c.Source, c.Version, strings.Join(c.Tags, ","),
			strconv.Itoa(c.Hops), strconv.Itoa(c.InFlight), result, c.Reason,
		}
	},
	empty: "No source could serve it.",
}

// explainChoice shows which source would serve the address given to --explain.
func (c *toolsCommand) explainChoice(ctx context.Context, client *admin.Client) error {
	candidates, err := admin.Explain.Do(ctx, client, c.explain)
	if err != nil {
		return withNearTool(ctx, client, c.explain.Name, err)
	}
	return candidateListing.print(c.app, candidates, c.asJSON)
}

// addressPattern widens the name of a source or a node to all that is under it.
func addressPattern(typed string) string {
	name, endsInSlash := strings.CutSuffix(typed, "/")
	isPrefix := endsInSlash || !strings.Contains(name, "/")
	if name != "" && isPrefix && !strings.Contains(name, "**") {
		return name + "/**"
	}
	return typed
}

// findTool takes an address or an MCP name.
func findTool(tools []runtime.Tool, name string) (runtime.Tool, bool) {
	i := slices.IndexFunc(tools, func(t runtime.Tool) bool { return t.Address == name || t.Name == name })
	if i < 0 {
		return runtime.Tool{}, false
	}
	return tools[i], true
}

// withNearTool adds a suggestion to the error for an unknown tool.
func withNearTool(ctx context.Context, client *admin.Client, name string, err error) error {
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok || failure.Code != tool.NotFound {
		return err
	}
	if tools, err := admin.Tools.Do(ctx, client, admin.ToolsRequest{}); err == nil {
		if _, listed := findTool(tools, name); !listed {
			failure.Message += nearTool(name, tools)
		}
	}
	return failure
}

// nearTool returns a hint to add to an error about an unknown name, or "". It allows for a
// typing mistake, and for leaving out the tool, the source or the node.
func nearTool(name string, tools []runtime.Tool) string {
	var addresses, toolNames []string
	for _, t := range tools {
		addresses = append(addresses, t.Address)
		toolNames = append(toolNames, path.Base(t.Address))
	}
	group := strings.TrimSuffix(name, "/")
	inGroup := func(address string) bool { return strings.HasPrefix(address, group+"/") }
	if slices.ContainsFunc(addresses, inGroup) {
		return fmt.Sprintf("; 'meshlite tools %s/' lists those under that name", group)
	}
	if hint := suggest.Hint(name, addresses); hint != "" {
		return hint
	}
	if i := slices.Index(toolNames, suggest.Nearest(path.Base(name), toolNames)); i >= 0 {
		return suggest.Offer(addresses[i])
	}
	return ""
}
