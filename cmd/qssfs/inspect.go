package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/disk"
)

func inspectCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "inspect",
		Short:   "Print one fact about a store",
		Example: "  qssfs inspect header ./store",
	}, reporting(&cobra.Command{
		Use:     "header PATH",
		Short:   "Print the store's format, hash and creation time",
		Example: "  qssfs inspect header ./store",
		Args:    takes(1, 1),
		RunE:    inspectHeader,
	}), reporting(&cobra.Command{
		Use:     "num-keys PATH",
		Short:   "Print the number of objects: names of regular files",
		Example: "  qssfs inspect num-keys ./store",
		Args:    takes(1, 1),
		RunE:    inspectNumKeys,
	}))
}

// inspectHeader reads the header's file, so it works on a store that cannot open.
func inspectHeader(cmd *cobra.Command, args []string) error {
	c, err := newClient(cmd, args[0])
	if err != nil {
		return err
	}
	dir, err := disk.Open(c.Store, disk.NoFlush)
	if err != nil {
		return err
	}
	h, err := header.Read(dir)
	if err = errors.Join(err, dir.Close()); err != nil {
		return err
	}
	report := map[string]any{"version": h.Version, "hash_algo": "blake3", "hash_width": h.Width, "created_at": h.Created}
	return show(cmd, report, func(w io.Writer) {
		fmt.Fprintf(w, "%v\ncreated %s\n", h, h.Created.Format(time.RFC3339))
	})
}

func inspectNumKeys(cmd *cobra.Command, args []string) error {
	status, err := runOn(cmd, args[0], control.Stats, struct{}{})
	if err != nil {
		return err
	}
	return show(cmd, map[string]any{"num_keys": status.Files}, func(w io.Writer) { fmt.Fprintln(w, status.Files) })
}
