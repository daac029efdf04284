package main

import (
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

func cloneCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "clone SRC DST",
		Short: "Make a writable copy of a file or tree, without reading its data",
		Long: `Make a writable copy of a file or tree within one store. SRC may be in a snapshot,
which is how one restores. DST must not exist, and appears whole or not at all.`,
		Example: "  qssfs clone ./mnt/_snapshots/home/monday/alice ./mnt/home/alice.restored",
		Args:    takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := newClient(cmd, args[0])
			if err != nil {
				return err
			}
			to, err := control.Locate(args[1])
			if err != nil {
				return err
			} else if to.Store != c.Store {
				return fmt.Errorf("%s and %s are not in one store; use cp -a", args[0], args[1])
			}
			copied, err := run(c, control.Clone, control.CloneArgs{From: c.Path, To: to.Path})
			if err != nil {
				return err
			}
			return show(cmd, copied, func(w io.Writer) {
				fmt.Fprintf(w, "cloned %s, %s\n", plural(copied.Files, "file"), size(copied.Bytes))
			})
		},
	})
}

func duCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "du PATH...",
		Short: "Show what a file or tree takes, and what deleting it would free",
		Long: `For each path, show the size of its files, what their blocks take in the store,
and the part of that which nothing else uses, so that deleting the path frees it.`,
		Example: `  qssfs du ./mnt/*
  qssfs du ./mnt/_snapshots/home/*`,
		Args: takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var list []store.Usage
			for _, path := range paths {
				c, err := newClient(cmd, path)
				if err != nil {
					return err
				}
				usage, err := run(c, control.Usage, c.Path)
				if err != nil {
					return err
				}
				usage.Path = path
				list = append(list, usage)
			}
			return show(cmd, list, func(w io.Writer) {
				fmt.Fprintln(w, "LOGICAL\tSTORED\tWOULD FREE\tFILES\tPATH")
				for _, u := range list {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", size(u.LogicalBytes), size(u.StoredBytes), size(u.FreeableBytes), count(u.Files), printable(u.Path))
				}
			})
		},
	})
}
