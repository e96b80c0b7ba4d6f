package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func (a *app) pluginInspectCommand() *cobra.Command {
	var values []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect PATH",
		Short: "List a module's tools, and the grants that it needs",
		Long: `List the tools of a module, a Go package or an oci:// reference, and the grants that it
declares or that its imports imply. It runs in the sandbox, with no grants.`,
		Example: "meshlite plugin inspect greeter/plugin.wasm\nmeshlite plugin inspect oci://registry.example.com/team/greeter:1.0 --json",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := assignments("set", values)
			if err != nil {
				return err
			}
			found, err := inspectPlugin(cmd.Context(), runtime.Plugin{Path: args[0], Config: config})
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.out.JSON(found)
			default:
				a.printInspection(found)
				return nil
			}
		},
	}
	cmd.Flags().StringArrayVar(&values, "set", nil, "give it a config value, as `key=value` (repeatable)")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// inspectPlugin uses a node in a temporary folder, so that it needs no configuration and leaves nothing.
func inspectPlugin(ctx context.Context, plugin runtime.Plugin) (*plugins.Inspection, error) {
	cfg := runtime.Config{Transient: true}
	addHooks(&cfg)
	node, err := runtime.New(cfg)
	if err != nil {
		return nil, err
	}
	found, err := node.InspectPlugin(ctx, plugin)
	return found, errors.Join(err, node.Close())
}

func (a *app) printInspection(found *plugins.Inspection) {
	a.out.Printf("Kind:    %s\nSize:    %s\nSHA-256: %s\n", found.Kind, byteCount(int64(found.Size)), found.SHA256)
	for kind, header := range []string{tool.Tools: "TOOL", tool.Prompts: "PROMPT", tool.Resources: "RESOURCE", tool.Templates: "TEMPLATE"} {
		if items := *found.Catalogue.List(tool.Kind(kind)); len(items) > 0 {
			a.out.Line("")
			listing[tool.Item]{header: []string{header, "DESCRIPTION"}, row: itemRow}.table(a.out, items)
		}
	}
	a.out.Line("")
	if rows := needRows(found.Needs); len(rows) > 0 {
		listing[[]string]{header: []string{"NEEDS", "FOR"}, row: func(row []string) []string { return row }}.table(a.out, rows)
	} else {
		a.out.Line("It asks for no grants.")
	}
	for _, note := range found.Catalogue.Notes {
		a.warnf("%s", note)
	}
}

func itemRow(item tool.Item) []string {
	var definition struct{ Description, Title string }
	_ = json.Unmarshal(item.JSON, &definition) // it is listed all the same
	return []string{item.Name, summary(runtime.Tool{Description: cmp.Or(definition.Description, definition.Title)})}
}

// needRows names each need as a configuration file does.
func needRows(needs plugins.Needs) (rows [][]string) {
	add := func(setting string, names ...string) {
		if list := strings.Join(names, ", "); list == "*" {
			rows = append(rows, []string{setting, "(it does not say which)"})
		} else if list != "" {
			rows = append(rows, []string{setting, list})
		}
	}
	if needs.State {
		add("allow.state", "its own state and cache")
	}
	add("allow.hosts", needs.Hosts...)
	add("allow.paths", needs.Paths...)
	add("allow.tools", needs.Tools...)
	add("config", needs.Config...)
	add("secrets", needs.Secrets...)
	return rows
}
