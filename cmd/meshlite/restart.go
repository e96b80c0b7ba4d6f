package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/tool"
)

func (a *app) restartCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "restart SOURCE",
		Short:             "Restart one source of the running node",
		Long:              "Stop a source at once, failing its running calls, and wait until it is ready again.",
		Example:           "meshlite restart fs",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeSources,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.running(cmd.Context())
			if err != nil {
				return err
			}
			_, err = admin.Restart.Do(cmd.Context(), client, args[0])
			if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Code == tool.NotFound {
				others := slices.DeleteFunc(a.configuredSources(), func(name string) bool { return name == args[0] })
				failure.Message += suggest.Hint(args[0], others)
			}
			if err != nil {
				return err
			}
			a.err.Printf("%s is ready.\n", args[0])
			return nil
		},
	}
}
