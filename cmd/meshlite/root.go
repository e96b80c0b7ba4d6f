package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/suggest"
)

func (a *app) rootCommand() *cobra.Command {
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
			err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			a.understood = err == nil
			a.configFlag, a.dataDirFlag = withHome(a.configFlag), withHome(a.dataDirFlag)
			return err
		},
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configFlag, "config", "c", "", "configuration `file` (default ./"+defaultConfig+", if there is one)")
	flags.StringVar(&a.dataDirFlag, "data-dir", "", "data `folder` (default: the file's dataDir, or "+stateFolder+"/NAME beside it)")
	_ = root.MarkPersistentFlagDirname("data-dir")
	root.Flags().Bool("version", false, "print the version") // cobra's own would take -v, which is --verbose
	root.SetVersionTemplate("{{.Version}}\n")

	addGroup(root, "Setting up",
		a.initCommand(),
		a.checkCommand(),
		a.connectCommand(),
		a.schemaCommand(),
		a.pluginCommand(),
	)
	addGroup(root, "Running a node",
		a.serveCommand(),
		a.statusCommand(),
		a.restartCommand(),
		a.uiCommand(),
		a.storeCommand(),
	)
	addGroup(root, "Using tools",
		a.toolsCommand(),
		a.callCommand(),
		a.tasksCommand(),
		a.callsCommand(),
	)
	addGroup(root, "Peers and credentials",
		a.inviteCommand(),
		a.joinCommand(),
		a.peersCommand(),
		a.tokenCommand(),
		a.loginCommand(),
	)
	root.AddCommand(a.versionCommand())
	root.SetHelpCommand(helpCommand())
	addCompletion(root)
	finish(root)
	return root
}

// addCompletion adds cobra's command now, so that it gets the manners of the others.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "source <(meshlite completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = shell.CommandPath()
	}
}

// helpCommand, unlike cobra's, fails for a command that does not exist.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Show a command's flags and examples",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			parent, _, _ := cmd.Root().Find(args)
			return offer(typed, commandNames(parent))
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

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// finish gives a tree of commands their common manners.
func finish(cmd *cobra.Command) {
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
		finish(child)
	}
}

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

// takes checks the count of a command's arguments, and shows its usage line if that is
// wrong. A most of -1 means any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return errors.New("an argument is missing: " + cmd.UseLine())
		case most >= 0 && len(args) > most:
			return errors.New("too many arguments: " + cmd.UseLine())
		default:
			return nil
		}
	}
}
