package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/control"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init STORE",
		Short: "Create a store without mounting it",
		Long: `Create a store in a missing or empty directory, for fstab or systemd to mount.
They create none, so that a missing disk is not replaced by an empty store. If the
configured PostgreSQL holds a store, the directory joins that. A store that is
there already is left as it is.`,
		Example: "  qssfs init /var/lib/qssfs/backup",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := newClient(cmd, args[0])
			if err != nil {
				return err
			} else if c.Path != "/" {
				return fmt.Errorf("%s is inside the store %s", args[0], c.Store)
			}
			_, err = run(c, control.Init, struct{}{})
			return err
		},
	}
	cmd.Flags().AddFlag(settingFlags(new(config.Default())).Lookup("hash-width"))
	return cmd
}
