package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
)

func checkCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "check PATH",
		Short:   "Read the files back, and name those that are damaged",
		Example: "  qssfs check ./store",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			damaged, err := runOn(cmd, args[0], control.Check, struct{}{})
			if err != nil {
				return err
			}
			if err := show(cmd, damaged, func(w io.Writer) {
				for _, line := range damaged {
					fmt.Fprintln(w, printable(line))
				}
			}); err != nil || len(damaged) == 0 {
				return err
			}
			return errDamage
		},
	})
}
