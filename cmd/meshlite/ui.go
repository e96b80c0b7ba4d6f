package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
)

func (a *app) uiCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ui",
		Short:   "Print a link that signs in to the dashboard",
		Long:    "Print a link to the running node's dashboard. It works once, within five minutes, and signs\nthat browser tab in for an hour as the node's owner.",
		Example: "meshlite ui",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.running(cmd.Context())
			if err != nil {
				return err
			}
			link, err := admin.SignIn.Do(cmd.Context(), client, admin.None{})
			if err != nil {
				return err
			}
			if link == "" {
				return errors.New(`the node has no HTTP port; set "listen" or "monitorListen", and start it again`)
			}
			a.out.Printf("%s\n", link)
			return nil
		},
	}
}
