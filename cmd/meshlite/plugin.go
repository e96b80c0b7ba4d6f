package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/project"
	"github.com/meshlite/meshlite/plugins/oci"
)

func (a *app) pluginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plugin",
		Short:   "Create, build, inspect and publish plugins",
		Example: "meshlite plugin new greeter\nmeshlite plugin build greeter\nmeshlite call --plugin greeter/plugin.wasm hello name=Ada",
	}
	cmd.AddCommand(a.pluginNewCommand(), a.pluginBuildCommand(), a.pluginInspectCommand(), a.pluginPushCommand())
	return cmd
}

func (a *app) pluginNewCommand() *cobra.Command {
	var language string
	cmd := &cobra.Command{
		Use:   "new DIR",
		Short: "Start a plugin project",
		Long: `Start a plugin project with a "hello" tool. It has its own copy of the guest kit, so it
builds with no network.`,
		Example:           "meshlite plugin new greeter --lang rust",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(_ *cobra.Command, args []string) error {
			err := project.New(args[0], project.Language(strings.ToLower(language)))
			if errors.Is(err, project.ErrLanguage) {
				return usagef("--lang: %w", err)
			}
			if err == nil {
				a.err.Printf("Created %s. In that folder, run:\n  meshlite plugin build\n  meshlite call --plugin plugin.wasm hello name=Ada\n", args[0])
			}
			return err
		},
	}
	cmd.Flags().StringVar(&language, "lang", string(project.Go), "the `language`: go, rust or c")
	_ = cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions([]string{"go", "rust", "c"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) pluginBuildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "build [DIR]",
		Short: "Compile a project to DIR/" + project.ModuleName,
		Long: `Compile the Go, Rust or C project in a folder, by default this one, and print the path of
its module. A failed build leaves the last module as it was.`,
		Example:           "meshlite plugin build greeter",
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			module, err := project.Build(cmd.Context(), filepath.Clean(strings.Join(args, "")), a.err)
			if err == nil {
				a.out.Line(module)
			}
			return err
		},
	}
}

func (a *app) pluginPushCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "push FILE oci://HOST/REPOSITORY:TAG",
		Short: "Upload a module to an OCI registry",
		Long: `Upload a module, or a folder's ` + project.ModuleName + `, as a CNCF Wasm artifact, and print the
reference that names it by digest. Credentials are those of "docker login".`,
		Example: "meshlite plugin push greeter/plugin.wasm oci://registry.example.com/team/greeter:1.0",
		Args:    takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if strings.HasPrefix(args[0], oci.Scheme) { // the order that oras takes
				slices.Reverse(args)
			}
			file, reference := args[0], args[1]
			if info, err := os.Stat(file); err == nil && info.IsDir() {
				file = filepath.Join(file, project.ModuleName)
			}
			module, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			pinned, err := (&oci.Client{Credentials: oci.DockerCredentials}).Push(cmd.Context(), reference, module)
			if err == nil {
				a.out.Line(pinned)
			}
			return err
		},
	}
}
