package main

import (
	_ "embed"

	"github.com/spf13/cobra"
)

const schemaName = "meshlite.schema.json"

//go:generate go test ../../runtime -run TestConfigSchema -update-schema
//go:embed meshlite.schema.json
var configSchema []byte

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of the configuration file",
		Example: "meshlite schema > " + schemaName,
		Args:    takes(0, 0),
		Run:     func(*cobra.Command, []string) { a.out.Line(string(configSchema)) },
	}
}
