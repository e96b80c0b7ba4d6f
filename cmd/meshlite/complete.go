package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/arguments"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

// completionTime bounds how long a shell waits at the tab key.
const completionTime = 2 * time.Second

// peek runs an operation on the running node, and gives nothing if that fails.
// Completion never starts a node: a key press must not run anyone's programs.
func peek[In, Out any](cmd *cobra.Command, a *app, op admin.Op[In, Out]) (out Out) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	if client, err := a.running(ctx); err == nil {
		var in In
		out, _ = op.Do(ctx, client, in)
	}
	return out
}

// offer returns the choices that start with what was typed. A choice may have a
// description after a tab.
func offer(typed string, choices []string) ([]string, cobra.ShellCompDirective) {
	directive := cobra.ShellCompDirectiveNoFileComp
	var fitting []string
	for _, choice := range choices {
		word, description, _ := strings.Cut(choice, "\t")
		if !strings.HasPrefix(word, typed) || strings.ContainsFunc(word, specialToShells) {
			continue
		}
		if strings.HasSuffix(word, "/") || strings.HasSuffix(word, "=") {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		fitting = append(fitting, strings.TrimSuffix(word+"\t"+terminal.Shorten(terminal.OneLine(description), 60), "\t"))
	}
	return fitting, directive
}

// specialToShells picks what a completion must not hold: a tool chose the word, and not
// every shell quotes what it puts on the command line.
func specialToShells(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-./=:@+,", r)
}

// completeFrom completes a command's one argument from the list that an operation gives.
func completeFrom[In, T any](a *app, op admin.Op[In, []T], choice func(T) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var choices []string
		if len(args) == 0 {
			for _, item := range peek(cmd, a, op) {
				choices = append(choices, choice(item))
			}
		}
		return offer(typed, choices)
	}
}

func (a *app) completePeers(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(a, admin.Peers, func(p runtime.Peer) string { return p.Name })(cmd, args, typed)
}

func (a *app) configuredSources() []string {
	cfg, _ := a.readConfig() // a broken file has fewer names to offer
	return append(slices.Sorted(maps.Keys(cfg.Servers)), slices.Sorted(maps.Keys(cfg.Plugins))...)
}

func (a *app) completeSources(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return offer(typed, nil)
	}
	return offer(typed, a.configuredSources())
}

// completeAddress offers the running node's tools, or else the configured sources.
func (a *app) completeAddress(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var choices []string
	if len(args) > 0 {
		return offer(typed, nil)
	}
	for _, t := range peek(cmd, a, admin.Tools) {
		choices = append(choices, t.Address+"\t"+summary(t))
	}
	if len(choices) == 0 {
		for _, name := range a.configuredSources() {
			choices = append(choices, name+"/")
		}
	}
	return offer(typed, choices)
}

// completeCall offers an address, then the tool's keys, then a key's values.
func (a *app) completeCall(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeAddress(cmd, args, typed)
	}
	called, _ := findTool(peek(cmd, a, admin.Tools), args[0])
	schema := arguments.ParseSchema(called.InputSchema)
	var choices []string
	if key, _, ok := strings.Cut(typed, "="); ok {
		for _, value := range schema.Property(key).Choices() {
			choices = append(choices, key+"="+value)
		}
		return offer(typed, choices)
	}
	for _, name := range schema.Names() {
		choices = append(choices, name+"=\t"+schema.Property(name).Description())
	}
	return offer(typed, choices)
}
