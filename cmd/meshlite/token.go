package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

var tokenListing = listing[runtime.Token]{
	header: []string{"NAME", "CREATED", "EXPIRES", "ALLOW"},
	row: func(t runtime.Token) []string {
		created := moment(t.Created)
		if t.Configured {
			created = "in the configuration"
		}
		return []string{t.Name, created, moment(t.Expires), strings.Join(t.Allow, " ")}
	},
	none: "There are no tokens.",
}

func (a *app) tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Create, list and revoke bearer tokens",
		Example: "meshlite token create ci --allow 'fs/read_*'\nmeshlite token revoke ci",
	}
	list := &cobra.Command{Use: "list", Short: "List the tokens", Example: "meshlite token list"}
	cmd.AddCommand(a.tokenCreateCommand(), listCommand(a, list, admin.Tokens, tokenListing), a.tokenRevokeCommand())
	return cmd
}

func (a *app) tokenCreateCommand() *cobra.Command {
	var options runtime.TokenOptions
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Print a new token",
		Long: `Print a new bearer token for the identity token:NAME. Only its hash is kept, so it cannot
be shown again. Once a token has existed, /mcp always needs credentials.`,
		Example: "meshlite token create ci --allow 'fs/read_*' --allow 'notes/*' --lifetime 90d",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.ensureDataDir(); err != nil {
				return err
			}
			secret, err := do(cmd.Context(), a, admin.CreateToken, admin.TokenRequest{Name: args[0], Options: options})
			if err != nil {
				return err
			}
			a.out.Line(secret)
			if len(options.Allow) == 0 {
				a.err.Printf("With no --allow, it may use only what access rules give token:%s.\n", args[0])
			}
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&options.Allow, "allow", nil, "let it use the addresses that fit this `pattern`; ** is everything (repeatable)")
	cmd.Flags().Var(durationFlag{&options.Lifetime}, "lifetime", "how long it lasts (default: until it is revoked)")
	return cmd
}

func (a *app) tokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "revoke NAME",
		Short:             "Stop a token at once",
		Example:           "meshlite token revoke ci",
		Args:              takes(1, 1),
		ValidArgsFunction: completeFrom(a, admin.Tokens, func(t runtime.Token) string { return t.Name }),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := do(cmd.Context(), a, admin.RevokeToken, args[0])
			if err == nil {
				a.err.Printf("Revoked %s.\n", args[0])
			}
			return err
		},
	}
}
