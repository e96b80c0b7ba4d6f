package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/starter"
	"github.com/meshlite/meshlite/internal/suggest"
)

func (a *app) initCommand() *cobra.Command {
	var from []string
	var force bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a starter configuration file",
		Long: `Write a commented configuration file, at --config or ./meshlite.json.

--from copies in the servers that a client already has. It takes the path of a file,
"all", or one of: ` + strings.Join(clientNames(), ", ") + ".",
		Example: "meshlite init\nmeshlite init --from claude-desktop --from ../other/.mcp.json",
		Args:    takes(0, 0),
		RunE:    func(*cobra.Command, []string) error { return a.writeStarter(from, force) },
	}
	cmd.Flags().StringArrayVar(&from, "from", nil, "merge the servers of this `client` or file (repeatable)")
	cmd.Flags().BoolVar(&force, "force", false, "replace the file if it exists, keeping the old one as FILE.bak")
	_ = cmd.RegisterFlagCompletionFunc("from", cobra.FixedCompletions(append(clientNames(), "all"), cobra.ShellCompDirectiveDefault))
	return cmd
}

func (a *app) writeStarter(from []string, force bool) error {
	path := cmp.Or(a.configFlag, defaultConfig)
	if exists(path) && !force {
		return fmt.Errorf("%s already exists; --force replaces it", path)
	}
	file := starter.File{Dir: filepath.Dir(path), DataDir: a.dataDirFlag}
	for _, origin := range from {
		if err := a.mergeInto(&file, origin); err != nil {
			return err
		}
	}
	text, err := file.Text("./" + stateFolder + "/" + schemaName)
	if err != nil {
		return err
	}
	state := filepath.Join(filepath.Dir(path), stateFolder)
	if err := makeStateFolder(state); err != nil {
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
	a.err.Printf("Wrote %s. Next: 'meshlite check', then 'meshlite serve' or 'meshlite connect CLIENT'.\n", path)
	return nil
}

func (a *app) mergeInto(file *starter.File, origin string) error {
	paths, err := filesOf(origin)
	if err != nil {
		return err
	}
	for _, path := range paths {
		added, notes, err := file.Merge(path)
		if err != nil {
			return err
		}
		a.err.Printf("Took %s from %s.\n", count(added, "server"), path)
		for _, note := range notes {
			a.warnf("%s", note)
		}
	}
	return nil
}

// filesOf returns the files that one --from stands for.
func filesOf(origin string) ([]string, error) {
	var candidates []string
	switch client, isClient := findClient(origin); {
	case isClient:
		candidates = client.files()
	case origin == "all":
		for _, client := range knownClients() {
			candidates = append(candidates, client.files()...)
		}
	case exists(origin):
		return []string{origin}, nil
	default:
		return nil, fmt.Errorf("--from %s is neither a client nor a file%s", origin, suggest.Hint(origin, clientNames()))
	}
	found := slices.DeleteFunc(slices.Clone(candidates), func(path string) bool { return !exists(path) })
	if len(found) == 0 {
		return nil, fmt.Errorf("--from %s: found none of %s", origin, strings.Join(candidates, ", "))
	}
	return found, nil
}
