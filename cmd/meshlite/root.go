package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/paths"
	"github.com/meshlite/meshlite/internal/suggest"
)

// newRootCommand returns the whole tree of commands.
func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "meshlite",
		Short: "Serve WASM plugins, MCP servers and other nodes' tools on one MCP endpoint",
		Long: `meshlite serves WASM plugins, MCP servers and other nodes' tools on one MCP endpoint.

A command acts on the node that runs on the data folder. If there is none, it starts
what it needs for the moment.`,
		Example:       "meshlite init\nmeshlite serve\nmeshlite call notes/add text=hello",
		Version:       versionLine(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			requiredErr := cmd.ValidateRequiredFlags()
			groupsErr := cmd.ValidateFlagGroups()
			err := errors.Join(requiredErr, groupsErr)
			a.parsed = err == nil
			a.config.File = paths.ExpandHome(a.config.File)
			a.config.DataDir = paths.ExpandHome(a.config.DataDir)
			return err
		},
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.config.File, "config", "c", "", "configuration `file` (default ./"+config.DefaultFile+", if there is one)")
	flags.StringVar(&a.config.DataDir, "data-dir", "", "data `folder` (default: the file's dataDir, or "+config.StateFolder+"/NAME beside it)")
	_ = root.MarkPersistentFlagDirname("data-dir")
	root.Flags().Bool("version", false, "print the version") // cobra's own would take -v, which is --verbose
	root.SetVersionTemplate("{{.Version}}\n")

	addGroup(root, "Setting up",
		newInitCommand(a),
		newAddCommand(a),
		newRemoveCommand(a),
		newCheckCommand(a),
		newConnectCommand(a),
		newSchemaCommand(a),
		newPluginCommand(a),
	)
	addGroup(root, "Running a node",
		newServeCommand(a),
		newStatusCommand(a),
		newRestartCommand(a),
		newApproveCommand(a),
		newUICommand(a),
		newStoreCommand(a),
	)
	addGroup(root, "Using tools",
		newToolsCommand(a),
		newCallCommand(a),
		newRunCommand(a),
		newTasksCommand(a),
		newCallsCommand(a),
	)
	addGroup(root, "Peers and credentials",
		newInviteCommand(a),
		newJoinCommand(a),
		newPeersCommand(a),
		newTokenCommand(a),
		newLoginCommand(a),
		newSecretCommand(a),
	)
	root.AddCommand(newVersionCommand(a))
	root.SetHelpCommand(newHelpCommand())
	addCompletionCommand(root)
	applyConventions(root)
	return root
}

// runE adapts a command's run method to cobra.
func runE(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) }
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// addCompletionCommand adds cobra's command now, so that [applyConventions] reaches it.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "source <(meshlite completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = shell.CommandPath()
	}
}

// applyConventions indents the examples in a tree of commands, and makes a missing or unknown
// subcommand a usage error.
func applyConventions(cmd *cobra.Command) {
	cmd.Example = "  " + strings.ReplaceAll(cmd.Example, "\n", "\n  ")
	if cmd.HasSubCommands() {
		cmd.Args = noSuchCommand
	}
	if !cmd.Runnable() {
		// Left to itself, cobra would print the help and report success.
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(cmd.ErrOrStderr())
			_ = cmd.Help() // the exit status says enough if stderr is closed
			return usageError{errReported}
		}
	}
	for _, child := range cmd.Commands() {
		applyConventions(child)
	}
}

// noSuchCommand fails if there is any argument, with a suggestion from cmd's subcommands.
func noSuchCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	hint := suggest.Hint(args[0], commandNames(cmd))
	for _, child := range cmd.Commands() {
		if slices.Contains(child.SuggestFor, args[0]) {
			hint = suggest.Offer(child.Name())
		}
	}
	return fmt.Errorf("unknown command %q%s", args[0], hint)
}

func commandNames(parent *cobra.Command) (names []string) {
	for _, child := range parent.Commands() {
		if !child.Hidden {
			names = append(names, child.Name())
		}
	}
	return names
}

// newHelpCommand returns a command that, unlike cobra's, fails for a command that does not exist.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Show a command's flags and examples",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			parent, _, _ := cmd.Root().Find(args)
			return completions(typed, commandNames(parent))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, _ := cmd.Root().Find(args) // it fails only for a root with no Args
			if err := noSuchCommand(topic, rest); err != nil {
				return usageError{err}
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

type versionCommand struct{ *app }

func newVersionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "meshlite version",
		Args:    argsBetween(0, 0),
		RunE:    runE(versionCommand{a}.run),
	}
}

func (c versionCommand) run(context.Context, []string) error {
	c.out.Line(versionLine())
	return nil
}
