package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/project"
	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/plugins/oci"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func newPluginCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plugin",
		Short:   "Create, build, test, inspect and publish plugins, and look after their state",
		Example: "meshlite plugin new greeter\nmeshlite plugin build greeter\nmeshlite call --plugin greeter/plugin.wasm hello name=Ada",
	}
	cmd.AddCommand(newPluginNewCommand(a), newPluginBuildCommand(a), newPluginTestCommand(a),
		newPluginInspectCommand(a), newPluginPushCommand(a), newPluginStateCommand(a))
	return cmd
}

type pluginNewCommand struct {
	*app
	language string
}

func newPluginNewCommand(a *app) *cobra.Command {
	c := &pluginNewCommand{app: a}
	cmd := &cobra.Command{
		Use:   "new DIR",
		Short: "Start a plugin project",
		Long: `Start a plugin project with a "hello" tool. It has its own copy of the guest kit, so it
builds with no network.`,
		Example:           "meshlite plugin new greeter --lang rust",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE:              runE(c.run),
	}
	cmd.Flags().StringVar(&c.language, "lang", string(project.Go), "the `language`: go, ts, rust or c")
	_ = cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions([]string{"go", "ts", "rust", "c"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (c *pluginNewCommand) run(_ context.Context, args []string) error {
	dir := args[0]
	language := project.Language(strings.ToLower(c.language))
	if language == "typescript" {
		language = project.TypeScript
	}
	err := project.New(dir, language)
	if errors.Is(err, project.ErrLanguage) {
		return usagef("--lang: %w", err)
	}
	if err != nil {
		return err
	}
	c.err.Printf("Created %s. In that folder, run:\n  meshlite plugin build\n  meshlite call --plugin plugin.wasm hello name=Ada\n", dir)
	return nil
}

type pluginBuildCommand struct{ *app }

func newPluginBuildCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "build [DIR | FILE]",
		Short: "Compile a project to DIR/" + project.ModuleName,
		Long: `Compile the Go, TypeScript, Rust or C project in a folder, by default this one, and print the
path of its module. That of a lone .ts or .js file goes beside the file. A failed build leaves the
last module as it was.`,
		Example: "meshlite plugin build greeter",
		Args:    argsBetween(0, 1),
		RunE:    runE(pluginBuildCommand{a}.run),
	}
}

func (c pluginBuildCommand) run(ctx context.Context, args []string) error {
	source := filepath.Clean(optionalArg(args)) // "." for none
	module, err := project.Build(ctx, source, js.NewBundler(c.enginePath()), c.err)
	if err != nil {
		return err
	}
	c.out.Line(module)
	return nil
}

type pluginInspectCommand struct {
	*app
	values []string // of --set
	asJSON bool
}

func newPluginInspectCommand(a *app) *cobra.Command {
	c := &pluginInspectCommand{app: a}
	cmd := &cobra.Command{
		Use:   "inspect PATH",
		Short: "List a module's tools, and the grants that it needs",
		Long: `List the tools of a module, an oci:// reference, or Go or TypeScript sources, and the grants that it
declares or that its imports imply. It runs in the sandbox, with no grants.`,
		Example: "meshlite plugin inspect greeter/plugin.wasm\nmeshlite plugin inspect oci://registry.example.com/team/greeter:1.0 --json",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.run),
	}
	cmd.Flags().StringArrayVar(&c.values, "set", nil, "give it a config value, as `key=value` (repeatable)")
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *pluginInspectCommand) run(ctx context.Context, args []string) error {
	values, err := parseAssignments("set", c.values)
	if err != nil {
		return err
	}
	inspection, err := c.inspect(ctx, runtime.Plugin{Path: args[0], Config: values})
	if err != nil {
		return err
	}
	if c.asJSON {
		return c.out.JSON(inspection)
	}
	c.print(inspection)
	return nil
}

// enginePath returns the configuration's js.engine, for the commands that need no configuration.
func (a *app) enginePath() string {
	file, _ := a.config.Read() // Without it the same engine is looked for elsewhere.
	return file.JS.Engine
}

// newBareNode starts a node in a temporary folder, so that it needs no configuration and leaves nothing.
func (a *app) newBareNode(logger *slog.Logger) (*runtime.Node, error) {
	cfg := runtime.Config{Transient: true, Logger: logger, JS: runtime.JS{Engine: a.enginePath()}}
	config.AddHooks(&cfg)
	return runtime.New(cfg)
}

func (c *pluginInspectCommand) inspect(ctx context.Context, plugin runtime.Plugin) (*plugins.Inspection, error) {
	node, err := c.newBareNode(nil)
	if err != nil {
		return nil, err
	}
	inspection, err := node.InspectPlugin(ctx, plugin)
	closeErr := node.Close()
	return inspection, errors.Join(err, closeErr)
}

func (c *pluginInspectCommand) print(inspection *plugins.Inspection) {
	c.out.Printf("Kind:    %s\nSize:    %s\nSHA-256: %s\n", inspection.Kind, human.Bytes(int64(inspection.Size)), inspection.SHA256)
	headers := []string{tool.Tools: "TOOL", tool.Prompts: "PROMPT", tool.Resources: "RESOURCE", tool.Templates: "TEMPLATE"}
	for kind, header := range headers {
		items := *inspection.Catalogue.List(tool.Kind(kind))
		if len(items) > 0 {
			itemListing := listing[tool.Item]{header: []string{header, "DESCRIPTION"}, row: itemRow}
			if slices.ContainsFunc(items, isMarked) {
				itemListing = markedToolListing
			}
			c.out.Line("")
			itemListing.printText(c.app, items)
		}
	}
	c.out.Line("")
	if needs := listNeeds(inspection.Needs); len(needs) > 0 {
		needListing.printText(c.app, needs)
	} else {
		c.out.Line("It asks for no grants.")
	}
	c.err.Warn(inspection.Catalogue.Notes...)
}

func itemRow(item tool.Item) []string {
	var definition struct{ Description, Title string }
	_ = json.Unmarshal(item.JSON, &definition) // it is listed all the same
	return []string{item.Name, summary(runtime.Tool{Description: cmp.Or(definition.Description, definition.Title)})}
}

var markedToolListing = listing[tool.Item]{
	header: []string{"TOOL", "SERVED", "DESCRIPTION"},
	row:    func(item tool.Item) []string { return slices.Insert(itemRow(item), 1, describeMarks(item)) },
}

func isMarked(item tool.Item) bool { return describeMarks(item) != "" }

// describeMarks says whether a tool is durable or keyed.
func describeMarks(item tool.Item) string {
	marks := toolmarks.Of(item.JSON)
	var words []string
	if marks.Durable {
		words = append(words, "durable")
	}
	if marks.KeyedByCaller {
		words = append(words, "keyed by its caller")
	} else if marks.KeyedBy != "" {
		words = append(words, fmt.Sprintf("keyed by %q", marks.KeyedBy))
	}
	return strings.Join(words, ", ")
}

// A pluginNeed is a setting that a plugin needs, named as a configuration file does.
type pluginNeed struct{ setting, purpose string }

var needListing = listing[pluginNeed]{
	header: []string{"NEEDS", "FOR"},
	row:    func(need pluginNeed) []string { return []string{need.setting, need.purpose} },
}

func listNeeds(needs plugins.Needs) []pluginNeed {
	var list []pluginNeed
	add := func(setting string, names ...string) {
		purpose := strings.Join(names, ", ")
		if purpose == "*" {
			purpose = "(it does not say which)"
		}
		if purpose != "" {
			list = append(list, pluginNeed{setting: setting, purpose: purpose})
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
	return list
}

type pluginPushCommand struct{ *app }

func newPluginPushCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "push FILE oci://HOST/REPOSITORY:TAG",
		Short: "Upload a module to an OCI registry",
		Long: `Upload a module, or a folder's ` + project.ModuleName + `, as a CNCF Wasm artifact, and print the
reference that names it by digest. Credentials are those of "docker login".`,
		Example: "meshlite plugin push greeter/plugin.wasm oci://registry.example.com/team/greeter:1.0",
		Args:    argsBetween(2, 2),
		RunE:    runE(pluginPushCommand{a}.run),
	}
}

func (c pluginPushCommand) run(ctx context.Context, args []string) error {
	file, reference := args[0], args[1]
	if strings.HasPrefix(file, oci.Scheme) { // the order that oras takes
		file, reference = reference, file
	}
	module, err := readBuiltModule(file)
	if err != nil {
		return err
	}
	registry := &oci.Client{Credentials: oci.DockerCredentials}
	pinned, err := registry.Push(ctx, reference, module)
	if err != nil {
		return err
	}
	c.out.Line(pinned)
	return nil
}

// readBuiltModule reads a module, or the one that was built in a project's folder.
func readBuiltModule(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return os.ReadFile(path)
	}
	module, err := os.ReadFile(filepath.Join(path, project.ModuleName))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf(`%s has no %s: build it first, with "meshlite plugin build"`, path, project.ModuleName)
	}
	return module, err
}
