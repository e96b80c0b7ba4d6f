package main

// The commands that edit the configuration's sources: add and remove.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/paths"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/userfile"
	"github.com/meshlite/meshlite/internal/clientfile"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

type addCommand struct {
	*app
	cmd *cobra.Command

	url, plugin  string
	env, headers []string
	allow        runtime.Allow
	pin          bool
}

// A sourceEntry is what add writes: a server's keys, or a plugin's.
type sourceEntry struct {
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Path    string            `json:"path,omitempty"`
	Allow   runtime.Allow     `json:"allow,omitzero"`
	Pin     bool              `json:"pin,omitempty"`
}

func newAddCommand(a *app) *cobra.Command {
	c := &addCommand{app: a}
	c.cmd = &cobra.Command{
		Use:   "add NAME [URL | FILE.wasm | -- COMMAND [ARGUMENT...]]",
		Short: "Add a server or a plugin to the configuration",
		Long: `Add a server or a plugin to the configuration file, which keeps its comments and layout.
A running node then starts it. Write a secret as '${NAME}', to keep it out of the file.`,
		Example: `meshlite add fs -- npx -y @modelcontextprotocol/server-filesystem .
meshlite add api https://example.com/mcp --header 'Authorization: Bearer ${API_TOKEN}' --pin
meshlite add notes --plugin ./notes --allow-state`,
		Args: argsBetween(1, anyNumber),
		RunE: runE(c.run),
	}
	flags := c.cmd.Flags()
	flags.StringVar(&c.url, "url", "", "add the server at this `URL`")
	flags.StringVar(&c.plugin, "plugin", "", "add the plugin at this `path`: a file, a folder or oci://…")
	flags.StringArrayVarP(&c.env, "env", "e", nil, "give a command a variable, as `NAME=VALUE` (repeatable)")
	flags.StringArrayVarP(&c.headers, "header", "H", nil, "send a URL a header, as `'Name: value'` (repeatable)")
	flags.BoolVar(&c.allow.State, "allow-state", false, "grant a plugin state")
	flags.StringSliceVar(&c.allow.Hosts, "allow-host", nil, "grant a plugin HTTP to this `host` (repeatable)")
	flags.StringSliceVar(&c.allow.Tools, "allow-tool", nil, "grant a plugin the tools that fit this `pattern` (repeatable)")
	flags.BoolVar(&c.pin, "pin", false, "hold the tools that change later, until they are approved")
	c.cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put -- before a command that has flags of its own", err)
	})
	return c.cmd
}

func (c *addCommand) run(_ context.Context, args []string) error {
	name := args[0]
	path := cmp.Or(c.config.File, config.DefaultFile)
	if c.cmd.ArgsLenAtDash() == 0 {
		return usagef("the source's NAME goes before --")
	}
	if failure, ok := errors.AsType[*tool.Error](tool.CheckName(name)); ok {
		return usagef("%s", failure.Message)
	}
	if !utf8.ValidString(strings.Join(slices.Concat(args, c.env, c.headers, []string{c.url, c.plugin}), " ")) {
		return usagef("an argument is not UTF-8, which the file cannot hold")
	}
	entry, err := c.entry(args[1:], filepath.Dir(path))
	if err != nil {
		return err
	}
	encoded, _ := rawjson.Marshal(entry) // Strings always encode.
	var kind string
	err = c.editSources(path, func(document *configfile.Document, cfg runtime.Config) (names []string, err error) {
		if i := indexOfSource(cfg, name); i >= 0 {
			return nil, fmt.Errorf("it has a %s named %q already; 'meshlite remove' takes that out", cfg.Sources()[i].Kind, name)
		}
		kind = "plugin"
		list := "plugins"
		if entry.Path == "" {
			kind = "server"
			list, err = listOfServers(document, cfg)
		}
		if err != nil {
			return nil, err
		}
		return append(sourceNames(cfg), name), document.Add(encoded, list, name)
	})
	if err == nil {
		c.err.Printf("Added the %s %s to %s.\n", kind, name, path)
	}
	return err
}

// entry returns what the flags and the words after the name describe, for a file in dir.
func (c *addCommand) entry(words []string, dir string) (entry sourceEntry, err error) {
	entry = sourceEntry{URL: c.url, Path: c.plugin, Pin: c.pin}
	first := optionalArg(words)
	isAlone := len(words) == 1 && c.cmd.ArgsLenAtDash() < 0
	switch given := slices.DeleteFunc([]string{first, c.url, c.plugin}, func(text string) bool { return text == "" }); {
	case len(given) != 1 || first == "" && len(words) > 0:
		return entry, usagef("give one of a URL, a plugin, and a command after --")
	case isAlone && isPluginPath(first):
		entry.Path = first
	case isAlone && hostAndPort.MatchString(first):
		return entry, usagef("a URL needs its scheme, as in http://%s", first)
	case isAlone && js.IsSource(first) && isPlainFile(first):
		return entry, usagef("%s is not executable: give it as --plugin, or put its interpreter after --", first)
	case strings.Contains(first, "://") && len(words) > 1:
		return entry, usagef("a URL takes no arguments")
	case strings.Contains(first, "://"):
		entry.URL = first
	case first != "":
		entry.Command = first
		entry.Args = words[1:]
	}

	for flag, applies := range map[string]bool{
		"env": entry.Command != "", "header": entry.URL != "",
		"allow-state": entry.Path != "", "allow-host": entry.Path != "", "allow-tool": entry.Path != "",
	} {
		if c.cmd.Flags().Changed(flag) && !applies {
			return entry, usagef("--%s is not for this kind of source", flag)
		}
	}
	entry.Allow = c.allow
	entry.Path = rebase(entry.Path, dir)
	if strings.ContainsAny(entry.Command, `/\`) && paths.Exists(entry.Command) {
		entry.Command = rebase(entry.Command, dir)
	}
	entry.Headers, err = parseHeaders(c.headers)
	if err == nil {
		entry.Env, err = parseAssignments("env", c.env)
	}
	return entry, err
}

var hostAndPort = regexp.MustCompile(`^[\w.-]+:\d+(/|$)`)

// isPluginPath reports whether a word can only mean a plugin. A bare name may be that of both a folder and a command.
func isPluginPath(word string) bool {
	info, err := os.Stat(word)
	isFolder := err == nil && info.IsDir() && (word == "." || strings.ContainsAny(word, `/\`))
	return isFolder || strings.HasPrefix(word, "oci://") || strings.EqualFold(filepath.Ext(word), ".wasm")
}

// isPlainFile reports whether a path is that of a file which nobody may execute.
func isPlainFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 == 0
}

// parseHeaders reads words like "Name: value" and "Name=value". Its error leaves them out, since they hold secrets.
func parseHeaders(words []string) (map[string]string, error) {
	headers := map[string]string{}
	for _, word := range words {
		end := strings.IndexAny(word, ":=")
		if end <= 0 {
			return nil, usagef("--header takes 'Name: value'")
		}
		headers[strings.TrimSpace(word[:end])] = strings.TrimSpace(word[end+1:])
	}
	return headers, nil
}

// rebase turns a path that starts at the working folder into one that starts at dir, as a file's do.
func rebase(path, dir string) string {
	if path == "" || filepath.IsAbs(path) || strings.Contains(path, "://") || strings.ContainsAny(path[:1], "~$") || paths.SameFile(dir, ".") {
		return path
	}
	absolute, pathErr := filepath.Abs(path)
	dir, dirErr := filepath.Abs(dir)
	if pathErr != nil || dirErr != nil {
		return path
	}
	// A path that climbs out of dir would lead elsewhere if dir were reached through a link.
	if relative, err := filepath.Rel(dir, absolute); err == nil && filepath.IsLocal(relative) {
		return "./" + filepath.ToSlash(relative)
	}
	return absolute
}

// listOfServers returns the key under which a file keeps its servers, or should.
func listOfServers(document *configfile.Document, cfg runtime.Config) (string, error) {
	for _, key := range clientfile.ListKeys {
		if list, err := document.Get(key); list != nil || err != nil {
			return key, err
		}
	}
	if len(cfg.Servers) > 0 {
		return "", errNotEditable
	}
	return clientfile.ListKeys[0], nil
}

var errNotEditable = errors.New("it has another program's layout, which meshlite only reads; edit it by hand, or copy its servers with 'meshlite init --from'")

type removeCommand struct{ *app }

func newRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a server, a plugin or a model out of the configuration",
		Long: `Take a source out of the configuration file, which keeps its other comments and layout.
A running node then stops it. What the store has under its name stays, such as a plugin's state.`,
		Example:           "meshlite remove fs",
		SuggestFor:        []string{"rm", "delete"},
		Args:              argsBetween(1, 1),
		ValidArgsFunction: a.completeSources,
		RunE:              runE(removeCommand{a}.run),
	}
}

func (c removeCommand) run(_ context.Context, args []string) error {
	name := args[0]
	path := cmp.Or(c.config.File, config.DefaultFile)
	if !paths.Exists(path) {
		return fmt.Errorf("there is no %s", path)
	}
	var removed runtime.ConfiguredSource
	var schedules map[string]runtime.Schedule
	err := c.editSources(path, func(document *configfile.Document, cfg runtime.Config) ([]string, error) {
		i := indexOfSource(cfg, name)
		if i < 0 {
			return nil, fmt.Errorf("it has no source named %q%s", name, suggest.Hint(name, sourceNames(cfg)))
		}
		removed = cfg.Sources()[i]
		schedules = cfg.Schedules
		lists := []string{removed.Kind + "s"}
		if removed.Kind == "server" {
			lists = clientfile.ListKeys
		}
		for _, list := range lists {
			if found, err := document.Remove(list, name); found || err != nil {
				return slices.Delete(sourceNames(cfg), i, i+1), err
			}
		}
		return nil, errNotEditable
	})
	if err != nil {
		return err
	}
	for _, schedule := range slices.Sorted(maps.Keys(schedules)) {
		if strings.HasPrefix(schedules[schedule].Call, name+"/") {
			c.err.Warnf("the schedule %s still calls %s", schedule, schedules[schedule].Call)
		}
	}
	c.err.Printf("Removed the %s %s from %s.\n", removed.Kind, name, path)
	return nil
}

func indexOfSource(cfg runtime.Config, name string) int { return slices.Index(sourceNames(cfg), name) }

func sourceNames(cfg runtime.Config) (names []string) {
	for _, source := range cfg.Sources() {
		names = append(names, source.Name)
	}
	return names
}

// editSources has edit change the configuration file, and name the sources that it should then have.
// It keeps the change only if the file has those, and no mistake that it did not have before.
func (a *app) editSources(path string, edit func(*configfile.Document, runtime.Config) (names []string, err error)) error {
	var warnings []string
	_, err := userfile.Edit(path, func(before []byte) ([]byte, error) {
		parsed, err := configfile.Parse(path, before)
		if err != nil {
			return nil, err
		}
		if parsed.IsTOML {
			return nil, errNotEditable
		}
		document, err := configfile.NewDocument(before)
		if err != nil {
			return nil, err
		}
		document.KeepOneLine = true
		old := reviewConfig(path, before)
		names, err := edit(document, old.Config)
		if err != nil {
			return nil, err
		}
		after, err := document.Bytes()
		if err != nil {
			return nil, err
		}
		warnings, err = reviewConfig(path, after).compare(old, names)
		return after, err
	})
	if err != nil {
		return fmt.Errorf("%s was left as it is: %w", path, err)
	}
	a.err.Warn(warnings...)
	return nil
}

// A configReview is a configuration, and what "meshlite check" would say of it and its sources.
type configReview struct {
	runtime.Config
	mistakes, warnings []string
	// unset has the variables that it names, and that the environment lacks.
	unset []string
}

func reviewConfig(path string, data []byte) (review configReview) {
	cfg, fileErr := runtime.ParseConfig(path, data, func(name string) (string, bool) {
		value, isSet := os.LookupEnv(name)
		if !isSet {
			review.unset = append(review.unset, name)
		}
		return value, isSet
	})
	sourceWarnings, sourcesErr := checkSources(cfg.Config)
	review.Config = cfg.Config
	review.warnings = slices.Concat(cfg.Warnings, sourceWarnings)
	if err := errors.Join(fileErr, sourcesErr); err != nil {
		review.mistakes = strings.Split(err.Error(), "\n")
	}
	return review
}

// compare returns the warnings about an edited configuration, or why it must not replace the old one.
func (r configReview) compare(old configReview, names []string) (warnings []string, err error) {
	warnings = newMessages(r.warnings, old.warnings)
	var refusals []error
	for _, mistake := range newMessages(r.mistakes, old.mistakes) {
		// The node may well have a variable that this shell lacks.
		isAbout := func(variable string) bool { return strings.HasSuffix(mistake, " "+variable+" is not set") }
		if slices.ContainsFunc(r.unset, isAbout) {
			warnings = append(warnings, mistake)
		} else {
			refusals = append(refusals, errors.New(mistake))
		}
	}
	if len(refusals) == 0 && !slices.Equal(slices.Sorted(slices.Values(sourceNames(r.Config))), slices.Sorted(slices.Values(names))) {
		return nil, errNotEditable
	}
	if len(newMessages(r.mistakes, old.mistakes)) < len(r.mistakes) {
		warnings = append(warnings, "the file still has the mistakes that 'meshlite check' shows")
	}
	return warnings, errors.Join(refusals...)
}

// newMessages returns the messages that old lacks. Their numbers do not count, since an edit moves lines.
func newMessages(messages, old []string) (added []string) {
	wording := func(message string) string { return strings.Join(strings.FieldsFunc(message, unicode.IsDigit), "") }
	counts := map[string]int{}
	for _, message := range old {
		counts[wording(message)]++
	}
	// Of two that read alike, the one that is exactly as it was is the old one.
	for _, message := range messages {
		if slices.Contains(old, message) {
			counts[wording(message)]--
		}
	}
	for _, message := range messages {
		if slices.Contains(old, message) {
			continue
		}
		counts[wording(message)]--
		if counts[wording(message)] < 0 {
			added = append(added, message)
		}
	}
	return added
}
