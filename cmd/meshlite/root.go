package main

import (
	"errors"
	"fmt"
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
		Version:       version(),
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
	finish(root)
	return root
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
	var names []string
	for _, child := range cmd.Commands() {
		names = append(names, child.Name())
	}
	return fmt.Errorf("unknown command %q%s", args[0], suggest.Hint(args[0], names))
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
