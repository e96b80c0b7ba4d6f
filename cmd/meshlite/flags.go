package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/tool"
)

// anyNumber is the most arguments that a command with no limit takes.
const anyNumber = -1

// argsBetween checks the count of a command's arguments, and shows its usage line if that is wrong.
func argsBetween(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return errors.New("an argument is missing: " + cmd.UseLine())
		case most != anyNumber && len(args) > most:
			return errors.New("too many arguments: " + cmd.UseLine())
		default:
			return nil
		}
	}
}

// optionalArg returns the argument of a command that takes at most one, or "".
func optionalArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// addJSONFlag adds --json to a command that lists.
func addJSONFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

// addSelectorFlags adds the flags that choose among a pool's members.
func addSelectorFlags(cmd *cobra.Command, selector *tool.Selector) {
	cmd.Flags().StringSliceVar(&selector.Tags, "tag", nil, "choose pool members by `tag`: required, +preferred or -excluded (repeatable)")
	cmd.Flags().StringVar(&selector.Version, "version", "", "choose pool members by a semantic version `range`, such as ^1.2")
}

// parseAssignments reads the KEY=VALUE words that were given to a flag.
func parseAssignments(flag string, words []string) (map[string]string, error) {
	values := map[string]string{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			return nil, usagef("--%s takes KEY=VALUE, and %q has no =", flag, word)
		}
		values[key] = value
	}
	return values, nil
}

// A durationFlag is a positive length of time, which may be given in days.
type durationFlag struct{ value *time.Duration }

func (f durationFlag) Type() string   { return "duration" }
func (f durationFlag) String() string { return human.Duration(*f.value) }

func (f durationFlag) Set(text string) (err error) {
	*f.value, err = configfile.ParseDuration(text)
	if err != nil || *f.value <= 0 {
		return errors.New("want a length of time, such as 30s, 15m, 12h or 7d")
	}
	return nil
}

// An identityFlag is an identity that a caller can have.
type identityFlag struct{ value *tool.Identity }

func (f identityFlag) Type() string   { return "identity" }
func (f identityFlag) String() string { return string(*f.value) }

func (f identityFlag) Set(text string) error {
	*f.value = tool.Identity(text)
	kind, name, _ := strings.Cut(text, ":")
	isNamed := name != "" && slices.Contains([]string{"token", "user", "peer", "plugin"}, kind)
	isBuiltIn := *f.value == tool.Local || *f.value == tool.Program
	if !isNamed && !isBuiltIn {
		return errors.New("want local, program, token:NAME, user:SUBJECT, peer:NAME or plugin:NAME")
	}
	return nil
}

// A callerFlag is an identity, any number of groups, or both.
type callerFlag struct{ request *admin.ToolsRequest }

func (f callerFlag) Type() string   { return "identity" }
func (f callerFlag) String() string { return string(f.request.As) }

func (f callerFlag) Set(text string) error {
	r := f.request
	if group, isGroup := strings.CutPrefix(text, "group:"); isGroup && group != "" {
		r.Groups = append(r.Groups, group)
		// Alone, it stands for a member whom no rule names in any other way.
		r.As = cmp.Or(r.As, tool.Identity(text))
		return nil
	}
	if r.As != "" && r.As.Kind() != "group" {
		return errors.New("give one identity, and any number of groups")
	}
	if err := (identityFlag{&r.As}).Set(text); err != nil {
		return fmt.Errorf("%w, or else group:NAME", err)
	}
	return nil
}

// A choiceFlag is one of some words.
type choiceFlag struct {
	value   *string
	choices []string
}

func addChoiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	cmd.Flags().Var(choiceFlag{value, choices}, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func (f choiceFlag) Type() string   { return "word" }
func (f choiceFlag) String() string { return *f.value }

func (f choiceFlag) Set(text string) error {
	*f.value = strings.ToLower(text)
	if !slices.Contains(f.choices, *f.value) {
		return fmt.Errorf("want one of %s%s", strings.Join(f.choices, ", "), suggest.Hint(text, f.choices))
	}
	return nil
}
