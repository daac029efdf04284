package main

import (
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

// A client runs commands on the store that a path on the command line names.
type client struct {
	control.Target
	cmd     *cobra.Command
	options store.Options
	data    io.Writer
}

func newClient(cmd *cobra.Command, path string) (*client, error) {
	c, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	target, err := control.Locate(path)
	return &client{Target: target, cmd: cmd, options: store.Options{Config: c.Store, Log: commandLog()}}, err
}

// run shows the command's progress while it runs.
func run[A, R any](c *client, command control.Command[A, R], args A) (R, error) {
	bar := newProgressBar()
	defer bar.clear()
	return command.Run(c.cmd.Context(), c.Target, c.options, args, control.Output{Data: c.data, Progress: bar.update})
}

// runOn is run for a command on a whole store.
func runOn[A, R any](cmd *cobra.Command, path string, command control.Command[A, R], args A) (report R, err error) {
	c, err := newClient(cmd, path)
	if err != nil {
		return report, err
	}
	return run(c, command, args)
}

// commandLog takes the warnings of a command that a person is watching.
func commandLog() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}
