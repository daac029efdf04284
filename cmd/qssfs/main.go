// Command qssfs mounts, serves and looks after a deduplicating store.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/daemon"
)

func main() {
	restoreEnvironment()
	ctx := interruptible()
	root := newRoot()
	root.SetArgs(fromMountHelper(os.Args))
	cmd, err := root.ExecuteContextC(ctx)
	os.Exit(exitStatus(ctx, cmd, err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "qssfs",
		Short: "A deduplicating filesystem",
		Long: `qssfs keeps files in a store that holds each distinct block once, compressed.

Where a command takes a PATH, that is a store, its mountpoint, or a path below
either. Every such command works whether or not the store is mounted.`,
		Example: `  qssfs mount ./store ./mnt
  cp -a ~/photos ./mnt/
  qssfs stats ./mnt
  qssfs umount ./mnt`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: requireFileNames,
	}
	root.PersistentFlags().String("config", "", "read this `file`, not ./qss_storage.toml or /etc/qss_storage/qss_storage.toml")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		mountCommand(), umountCommand(), serveCommand(), initCommand(),
		statsCommand(), inspectCommand(), duCommand(), retrieveCommand(),
		snapshotCommand(), cloneCommand(), checkCommand(), gcCommand(), migrateCommand(),
		versionCommand(), manCommand(),
	)
	addHelpCommands(root)
	return root
}

// restoreEnvironment supplies what mount(8) and systemd leave out. Keys and the log
// are found through HOME, and fusermount3 through PATH.
func restoreEnvironment() {
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", "/usr/bin:/bin") // the name is valid
	}
	if os.Getenv("HOME") == "" {
		if me, err := user.Current(); err == nil {
			_ = os.Setenv("HOME", me.HomeDir)
		}
	}
}

// requireFileNames keeps a script's unset variable from standing for the default file.
func requireFileNames(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"config", "to-config", "log"} {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return usageError(cmd, fmt.Errorf("--%s names no file", name))
		}
	}
	return nil
}

// interruptible returns a context that a signal ends. A second signal kills,
// unless it is an echo of the first, such as timeout(1) sends.
func interruptible() context.Context {
	signals := []os.Signal{unix.SIGINT, unix.SIGTERM}
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signals = append(signals, unix.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	return ctx
}

// errNotClean ends a command whose report has said what is wrong.
var errNotClean = errors.New("the report is not clean")

// exitStatus reports an error in one line.
func exitStatus(ctx context.Context, cmd *cobra.Command, err error) int {
	status := 1
	switch {
	case err == nil:
		return 0
	case errors.Is(err, daemon.ErrReported), errors.Is(err, errNotClean):
		return 1
	case ctx.Err() != nil:
		err, status = errors.New("interrupted"), 130
	}
	if cmd.Name() == "check" {
		status = 2
	}
	fmt.Fprintln(os.Stderr, "qssfs:", printable(oneLine(err)))
	return status
}

// oneLine undoes the line breaks of joined errors and of cobra's suggestions.
func oneLine(err error) string {
	return strings.NewReplacer("\n\nDid you mean this?\n\t", "; did you mean ", "\n\t", " or ", "\n", "; ").
		Replace(strings.TrimSpace(err.Error()))
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf(`%w; see "%s --help"`, err, cmd.CommandPath())
}

// takes checks the number of a command's arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// group makes a command that only holds others.
func group(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, errors.New("name a subcommand"))
		}
		return usageError(cmd, fmt.Errorf("unknown subcommand %q", args[0]))
	}
	return cmd
}
