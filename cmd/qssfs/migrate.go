package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

func migrateCommand() *cobra.Command {
	var toConfig string
	cmd := &cobra.Command{
		Use:   "migrate STORE NEW-STORE",
		Short: "Copy a store to or from PostgreSQL and S3",
		Long: `Copy a store, which must not be mounted, to a new one with other backends.

STORE is opened with the usual configuration, and is left as it is. NEW-STORE
gets the backends that --to-config names, which must be empty; without that flag
it keeps everything in its own directory. All that is copied is read back. If the
command is stopped, run it again and it goes on from there.`,
		Example: `  qssfs migrate ./store ./journal --to-config remote.toml
  qssfs --config remote.toml migrate ./journal ./store2`,
		Args: takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			to := config.Default()
			if toConfig != "" {
				if to, err = config.Load(toConfig); err != nil {
					return err
				}
			}
			done, err := migrate(cmd, args[0], args[1], to.Store)
			if err != nil {
				return err
			}
			return show(cmd, done, func(w io.Writer) {
				fmt.Fprintf(w, "%s is ready; verified %s (%s; %s by an earlier run) and %s\n", printable(args[1]),
					plural(uint64(done.Packs), "pack"), size(done.Bytes), count(done.Resumed), plural(uint64(done.Records), "record"))
			})
		},
	}
	cmd.Flags().StringVar(&toConfig, "to-config", "", "the configuration `file` of the new store")
	return reporting(cmd)
}

func migrate(cmd *cobra.Command, from, to string, settings config.Store) (done store.Migration, err error) {
	c, err := newClient(cmd, from)
	if err != nil {
		return done, err
	}
	target, err := control.Locate(to)
	switch {
	case err != nil:
		return done, err
	case c.Path != "/":
		return done, fmt.Errorf("%s is only a part of the store %s", from, c.Store)
	case target.Path != "/" || target.Mount.Ours || target.Store == c.Store:
		return done, fmt.Errorf("%s is in the store %s; name a new directory", to, target.Store)
	}
	bar := newProgressBar()
	defer bar.clear()
	daemon, err := control.Reach(cmd.Context(), c.Target, func() (err error) {
		done, err = store.Migrate(cmd.Context(), c.Store, c.options, target.Store, store.Options{Config: settings, Log: c.options.Log},
			func(stage string, done, total int64) {
				bar.update(control.Progress{Stage: stage, Done: done, Total: total, InBytes: stage == store.CopyingPacks})
			})
		return err
	})
	if daemon != nil {
		daemon.Close()
		return done, fmt.Errorf("%s is mounted or served (pid %d); stop that first", c.Store, daemon.PID)
	}
	return done, err
}
