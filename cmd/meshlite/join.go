package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/internal/configfile"
)

func (a *app) joinCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "join INVITE",
		Short: "Join the node that made an invite",
		Long: `Join the node that made an invite. From then on the two link whenever both run.

Give - to read the invite from stdin, which keeps it out of the shell's history.`,
		Example: "meshlite join \"$INVITE\"\nssh hub meshlite invite | meshlite join -",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			invite := args[0]
			if invite == "-" {
				data, err := io.ReadAll(io.LimitReader(a.in.Reader(cmd.Context()), 64<<10))
				if err != nil {
					return err
				}
				data, _ = configfile.ToUTF8(data)
				invite = string(data)
			}
			if err := a.ensureDataDir(); err != nil {
				return err
			}
			peer, err := do(cmd.Context(), a, admin.Join, strings.TrimSpace(invite))
			if err == nil {
				a.err.Printf("Joined %s.\n", peer.Name)
			}
			return err
		},
	}
}
