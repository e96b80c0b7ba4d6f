package main

import (
	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

func (a *app) inviteCommand() *cobra.Command {
	var options runtime.InviteOptions
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print an invite for another node to join this one",
		Long: `Print an invite, which is a secret: whoever redeems it becomes a peer, and may use what
mesh.export names.

With --via, the link runs through a relay that both nodes are linked to, and that can
neither read it nor call over it.`,
		Example: "meshlite invite\nmeshlite invite --lifetime 7d --uses 10\nmeshlite invite --via hub",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Uses < 1 {
				return usagef("--uses must be at least 1")
			}
			return a.withNode(cmd.Context(), noSources, func(client *admin.Client) error {
				invite, err := admin.Invite.Do(cmd.Context(), client, options)
				if err != nil {
					return err
				}
				a.out.Line(invite)
				if momentary(client.Info) {
					a.err.Line("No node is running; the invite works once 'meshlite serve' is.")
				}
				return nil
			})
		},
	}
	cmd.Flags().Var(durationFlag{&options.Lifetime}, "lifetime", "how long the invite lasts (default 24h)")
	cmd.Flags().IntVar(&options.Uses, "uses", 1, "how many nodes may join with it")
	cmd.Flags().StringVar(&options.Via, "via", "", "make a private link through this relay `node`")
	_ = cmd.RegisterFlagCompletionFunc("via", a.completePeers)
	return cmd
}
