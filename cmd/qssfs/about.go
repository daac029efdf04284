package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// version is the module's, which the Go tool derives from tags and commits.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "version",
		Short:   "Print the program's version",
		Example: "  qssfs version",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			report := map[string]string{"version": version(), "go": runtime.Version(), "platform": platform}
			return show(cmd, report, func(w io.Writer) {
				fmt.Fprintln(w, "qssfs", version(), runtime.Version(), platform)
			})
		},
	})
}

// manCommand serves packaging.
func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man DIRECTORY",
		Short:   "Write the manual pages into a directory",
		Example: "  qssfs man /usr/local/share/man/man1",
		Hidden:  true,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Source: "qssfs " + version(), Manual: "qssfs"}, args[0])
		},
	}
}

// addHelpCommands adds cobra's own commands, with the examples that they lack.
func addHelpCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  qssfs help mount"
		case "completion":
			cmd.Example, cmd.Args = "  source <(qssfs completion bash)", nil
			group(cmd)
			for _, shell := range cmd.Commands() {
				shell.Example = fmt.Sprintf("  qssfs completion %s > qssfs.%[1]s", shell.Name())
			}
		}
	}
}
