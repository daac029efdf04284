package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
)

func retrieveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retrieve PATH BUCKET/KEY [DEST]",
		Short: "Write out one file, with no need for a mount",
		Long: `Write one file of a store to DEST, or to standard output. If DEST is a
directory, the file keeps its name there. DEST appears, or is replaced, only
once all of it is written and flushed.`,
		Example: `  qssfs retrieve ./store photos/2026/a.raw a.raw
  qssfs retrieve ./store nightly/home.tar | tar x`,
		Args: takes(2, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := newClient(cmd, args[0])
			if err != nil {
				return err
			}
			key := path.Join(c.Path, args[1])
			retrieve := func(w io.Writer) error {
				c.data = w
				_, err := run(c, control.Retrieve, key)
				return err
			}
			if len(args) == 2 || args[2] == "-" {
				return retrieve(os.Stdout)
			}
			dest := args[2]
			if info, err := os.Stat(dest); err == nil && info.IsDir() || len(dest) > 0 && os.IsPathSeparator(dest[len(dest)-1]) {
				dest += "/" + path.Base(key)
			}
			return writeWhole(dest, retrieve)
		},
	}
}

// writeWhole creates or replaces a regular file in one step. A device or a pipe
// is written as it is.
func writeWhole(dest string, write func(io.Writer) error) error {
	old, err := os.Stat(dest)
	switch {
	case err == nil && !old.Mode().IsRegular():
		f, err := os.OpenFile(dest, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if dest, err = control.RealPath(dest); err != nil {
		return err
	}
	if store, ok := control.EnclosingStore(dest); ok {
		return fmt.Errorf("%s is inside the store %s", dest, store)
	}
	// Private, like the store: the file's own mode may rest on its directories'.
	partial := filepath.Join(filepath.Dir(dest), ".qssfs-partial-"+rand.Text()[:8])
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", dest, errors.Unwrap(err))
	}
	if err = write(f); err == nil && old != nil {
		err = f.Chmod(old.Mode().Perm())
	}
	if err == nil {
		err = f.Sync()
	}
	if err = cmp.Or(err, f.Close()); err == nil {
		err = os.Rename(partial, dest)
	}
	if err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	return nil
}
