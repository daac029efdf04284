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
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			to := config.Default()
			if toConfig != "" {
				if to, err = config.Load(toConfig); err != nil {
					return err
				}
			}
			bar := newProgressBar()
			done, err := store.Migrate(cmd.Context(),
				args[0], store.Options{Config: from.Store, Log: commandLog()},
				args[1], store.Options{Config: to.Store, Log: commandLog()},
				func(stage string, done, total int64) {
					bar.update(control.Progress{Stage: stage, Done: done, Total: total, InBytes: stage == store.CopyingPacks})
				})
			if bar.clear(); err != nil {
				return err
			}
			return show(cmd, done, func(w io.Writer) {
				fmt.Fprintf(w, "%s is ready. Verified: %s packs (%s; %s by an earlier run) and %s records.\n",
					printable(args[1]), count(int64(done.Packs)), size(done.Bytes), count(int64(done.Resumed)), count(done.Records))
			})
		},
	}
	cmd.Flags().StringVar(&toConfig, "to-config", "", "the configuration `file` of the new store")
	return reporting(cmd)
}
