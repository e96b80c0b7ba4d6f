package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/clients"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/paths"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/starter"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime"
)

// The commands that set a node and its clients up: init, connect and schema.

type initCommand struct {
	*app
	from  []string
	force bool
}

func newInitCommand(a *app) *cobra.Command {
	c := &initCommand{app: a}
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a starter configuration file",
		Long: `Write a commented configuration file, at --config or ./meshlite.json.

--from copies in the servers that a client already has. It takes the path of a file,
"all", or one of: ` + strings.Join(clients.Names(), ", ") + ".",
		Example: "meshlite init\nmeshlite init --from claude-desktop --from ../other/.mcp.json",
		Args:    argsBetween(0, 0),
		RunE:    runE(c.run),
	}
	cmd.Flags().StringArrayVar(&c.from, "from", nil, "merge the servers of this `client` or file (repeatable)")
	cmd.Flags().BoolVar(&c.force, "force", false, "replace the file if it exists, keeping the old one as FILE.bak")
	_ = cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions(append(clients.Names(), "all"), cobra.ShellCompDirectiveDefault))
	return cmd
}

func (c *initCommand) run(context.Context, []string) error {
	path := cmp.Or(c.config.File, config.DefaultFile)
	if paths.Exists(path) && !c.force {
		return fmt.Errorf("%s already exists; --force replaces it", path)
	}
	file := starter.File{Dir: filepath.Dir(path), DataDir: c.config.DataDir}
	for _, origin := range c.from {
		if err := c.mergeInto(&file, origin); err != nil {
			return err
		}
	}
	text, err := file.Text("./" + config.StateFolder + "/" + schemaName)
	if err != nil {
		return err
	}
	state := filepath.Join(filepath.Dir(path), config.StateFolder)
	if err := config.MakeStateFolder(state); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(state, schemaName), configSchema, 0o600); err != nil {
		return err
	}
	if err := os.Rename(path, path+".bak"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Only the owner may read it, since the servers that were merged may hold secrets.
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return err
	}
	c.warnOfMistakes(path)
	c.err.Printf("Wrote %s. Next: 'meshlite check', then 'meshlite serve' or 'meshlite connect CLIENT'.\n", path)
	return nil
}

// mergeInto adds the servers that one --from stands for. It fails if there are some, and none can be taken.
func (c *initCommand) mergeInto(file *starter.File, from string) error {
	origins, err := starter.FindOrigins(from)
	if err != nil {
		return err
	}
	total := 0
	var passedOver []string
	for _, origin := range origins {
		taken, notes, err := file.Merge(origin)
		if err != nil {
			return err
		}
		c.err.Printf("Took %s from %s.\n", human.Count(taken, "server"), origin.Path)
		c.err.Warn(notes...)
		total += taken
		if taken == 0 && origin.MentionsServers() {
			passedOver = append(passedOver, origin.Path)
		}
	}
	if total == 0 && len(passedOver) > 0 {
		const causes = "they were left out, belong to another project's folder, or are in a form that meshlite does not know"
		return fmt.Errorf("--from %s: took none of the servers in %s: %s", from, strings.Join(passedOver, ", "), causes)
	}
	return nil
}

// warnOfMistakes names the keys in a new file that are ignored, and the servers that cannot start as they are.
func (c *initCommand) warnOfMistakes(path string) {
	cfg, err := runtime.ReadConfig(path, os.LookupEnv)
	c.err.Warn(cfg.Warnings...)
	if err == nil {
		_, err = checkSources(cfg.Config)
	}
	if err != nil {
		c.err.Warn(strings.Split(err.Error(), "\n")...)
	}
}

type connectCommand struct {
	*app
	overHTTP bool
	write    string
	expose   string
}

func newConnectCommand(a *app) *cobra.Command {
	c := &connectCommand{app: a}
	cmd := &cobra.Command{
		Use:       "connect CLIENT",
		Short:     "Print the snippet that connects a client to this node",
		Long:      "Print what to add to a client's configuration, or with --write add it.\n\nCLIENT is one of: " + strings.Join(clients.Names(), ", ") + ".",
		Example:   "meshlite connect claude-code --write project\nmeshlite connect cursor --http",
		Args:      argsBetween(1, 1),
		ValidArgs: clients.Names(),
		RunE:      runE(c.run),
	}
	cmd.Flags().BoolVar(&c.overHTTP, "http", false, "connect to a running 'meshlite serve', in place of starting a bridge")
	cmd.Flags().StringVar(&c.write, "write", "", "add the entry to the client's file for this `scope`: user or project")
	addChoiceFlag(cmd, &c.expose, "expose", "show the client all tools, a search or code mode: `all|search|code`", views...)
	_ = cmd.RegisterFlagCompletionFunc("write", cobra.FixedCompletions([]string{"user", "project"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (c *connectCommand) run(ctx context.Context, args []string) error {
	name := args[0]
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	client, ok := clients.Find(clients.Known(clients.ThisSystem(), here), name)
	files := map[string]string{"project": clients.InUse(client.ProjectFiles), "user": clients.InUse(client.UserFiles)}
	switch {
	case !ok:
		hint := cmp.Or(suggest.Hint(name, clients.Names()), "; the clients are "+strings.Join(clients.Names(), ", "))
		return usagef("unknown client %q%s", name, hint)
	case c.overHTTP && client.Name == "claude-desktop":
		return usagef("Claude Desktop's file takes only commands, so leave out --http")
	case c.write != "" && c.write != "user" && c.write != "project":
		return usagef(`--write is %q, and must be "user" or "project"`, c.write)
	case c.write != "" && files[c.write] == "":
		return usagef("%s has no file for a %s here", client.Name, c.write)
	}
	cfg, err := c.config.Read()
	if err != nil {
		return err
	}
	var connection clients.Connection
	if c.overHTTP {
		connection = c.httpConnection(ctx, cfg)
	} else {
		connection, err = c.bridgeConnection(cfg)
	}
	if err != nil {
		return err
	}
	entry := client.Entry(connection.Exposing(c.expose))
	if c.write != "" {
		return c.addEntry(entry, files[c.write])
	}
	choices := slices.DeleteFunc([]string{files["project"], files["user"]}, func(path string) bool { return path == "" })
	c.err.Printf("Add this to %s:\n", strings.Join(choices, " or "))
	c.out.Line(strings.TrimSpace(string(entry.Snippet())))
	return nil
}

func (c *connectCommand) addEntry(entry clients.Entry, path string) error {
	added, err := entry.AddTo(path)
	switch {
	case err != nil:
		return fmt.Errorf("%s was left as it is: %w", path, err)
	case added:
		c.err.Printf("Added meshlite to %s.\n", path)
	default:
		c.err.Printf("%s already has meshlite.\n", path)
	}
	return nil
}

// httpConnection asks the node if it is running, since flags may have given it another address.
func (c *connectCommand) httpConnection(ctx context.Context, cfg runtime.ConfigFile) clients.Connection {
	connection := clients.Connection{URL: config.Endpoint(cfg)}
	client, err := c.launcher.Running(ctx)
	if err != nil {
		return connection
	}
	if base, ok := strings.CutSuffix(client.Info.URL, "/mcp"); ok && cfg.PublicURL == "" {
		connection.URL = config.DialableURL(base) + "/mcp"
	}
	tokens, _ := admin.Tokens.Do(ctx, client, admin.None{}) // the advice is optional
	if len(tokens) > 0 {
		c.err.Warnf(`the node wants credentials; for a token, add "headers": {"Authorization": "Bearer TOKEN"}`)
	}
	return connection
}

// bridgeConnection has absolute paths, since a client starts it with a folder and a PATH of its own.
func (c *connectCommand) bridgeConnection(cfg runtime.ConfigFile) (clients.Connection, error) {
	self, err := os.Executable()
	if err != nil {
		return clients.Connection{}, fmt.Errorf("find this program: %w", err)
	}
	if strings.Contains(self, "go-build") {
		c.err.Warnf("'go run' keeps this program only for a while; install it, and run this again")
	}
	connection := clients.Connection{Command: self, Args: []string{"serve", "--stdio"}}
	if path := c.config.Path(); path != "" {
		path, err = filepath.Abs(path)
		if err != nil {
			return clients.Connection{}, err
		}
		connection.Args = append(connection.Args, "--config", path)
	}
	if c.config.DataDir != "" || c.config.Path() == "" {
		connection.Args = append(connection.Args, "--data-dir", cfg.DataDir)
	}
	return connection, nil
}

const schemaName = "meshlite.schema.json"

//go:generate go test ../../runtime -run TestConfigSchema -update-schema
//go:embed meshlite.schema.json
var configSchema []byte

type schemaCommand struct{ *app }

func newSchemaCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of the configuration file",
		Example: "meshlite schema > " + schemaName,
		Args:    argsBetween(0, 0),
		RunE:    runE(schemaCommand{a}.run),
	}
}

func (c schemaCommand) run(context.Context, []string) error {
	c.out.Line(string(configSchema))
	return nil
}
