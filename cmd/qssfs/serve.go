package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/daemon"
)

func serveCommand() *cobra.Command {
	var (
		readOnly bool
		o        daemon.Options
	)
	cmd := &cobra.Command{
		Use:   "serve [STORE]",
		Short: "Serve a store over S3 and RESP, with no mount",
		Long: `Run each server that the configuration or a flag asks for, in the foreground,
until SIGINT or SIGTERM. STORE is created if it is missing, and defaults to
data_dir under [resp].`,
		Example: `  qssfs serve ./store --config servers.toml
  qssfs serve ./store --config servers.toml --s3-port 9000`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Config, err = loadConfig(cmd); err != nil {
				return err
			}
			switch c := o.Config; {
			case c.S3 == nil && c.RESP == nil:
				return errors.New("there is nothing to serve; add an [s3] or a [resp] table to the configuration")
			case len(args) == 1:
				o.Store = args[0]
			case c.RESP != nil && c.RESP.DataDir != "":
				o.Store = c.RESP.DataDir
			default:
				return errors.New("name a store, or set data_dir under [resp]")
			}
			if readOnly {
				if err := o.Mount.Set("ro"); err != nil {
					return err
				}
			}
			return daemon.Run(cmd.Context(), o)
		},
	}
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "refuse every change")
	addDaemonFlags(cmd, &o)
	return cmd
}
