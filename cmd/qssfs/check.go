package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

func checkCommand() *cobra.Command {
	var repair bool
	cmd := reporting(&cobra.Command{
		Use:   "check PATH",
		Short: "Verify a whole store, and name the damaged files",
		Long: `Verify every block, extent, count, link and directory of a store, and name the
files that are damaged. With --repair, first mend what can be mended; that never
discards what can be read, and can be stopped and run again.

The exit status is 0 if the store is clean, 1 if it has damage, and 2 if it could
not be checked.`,
		Example: `  qssfs check ./mnt
  qssfs check --repair ./store`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if repair {
				return judge(cmd, args[0], control.Repair, printRepair)
			}
			return judge(cmd, args[0], control.Check, func(w io.Writer, r store.CheckReport) {
				if printCheck(w, r); !r.Clean() && r.DamagedFileCount == 0 {
					fmt.Fprintln(w, `"qssfs check --repair" mends what can be mended`)
				}
			})
		},
	})
	cmd.Flags().BoolVar(&repair, "repair", false, "mend what can be mended")
	return cmd
}

func gcCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "gc PATH",
		Short: "Give back the space of deleted files now",
		Long: `Give back the space of deleted files now, beside any writers. A mounted store
also does this by itself. The exit status is 1 if damage or a full disk kept a
pack from being collected.`,
		Example: "  qssfs gc ./mnt",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return judge(cmd, args[0], control.Collect, func(w io.Writer, r store.CollectReport) {
				printList(w, "kept", r.Kept, 0)
				fmt.Fprintf(w, "freed %s (%s removed, %s of live data moved)\n", size(r.FreedBytes), plural(r.RemovedPacks, "pack"), size(r.MovedBytes))
			})
		},
	})
}

// judge shows a report, and fails if it is not clean.
func judge[R interface{ Clean() bool }](cmd *cobra.Command, path string, command control.Command[struct{}, R], text func(io.Writer, R)) error {
	report, err := runOn(cmd, path, command, struct{}{})
	if err == nil {
		err = show(cmd, report, func(w io.Writer) { text(w, report) })
	}
	if err == nil && !report.Clean() {
		return errNotClean
	}
	return err
}

func printCheck(w io.Writer, r store.CheckReport) {
	printList(w, "problem", r.Problems, r.ProblemCount)
	printList(w, "damaged", r.DamagedFiles, r.DamagedFileCount)
	verdict := "clean"
	if !r.Clean() {
		verdict = fmt.Sprintf("%s, %s", plural(r.ProblemCount, "problem"), plural(r.DamagedFileCount, "damaged file"))
	}
	fmt.Fprintf(w, "checked %s and %s in %s (%s): %s\n",
		plural(r.Inodes, "inode"), plural(r.Blocks, "block"), plural(r.Packs, "pack"), size(r.Bytes), verdict)
	if r.DamagedFileCount > 0 {
		fmt.Fprintln(w, `to heal the files, write the same content again under any name, or delete them; then run "qssfs gc"`)
	}
}

func printRepair(w io.Writer, r store.RepairReport) {
	printList(w, "repaired", r.Repairs, r.RepairCount)
	printList(w, "lost", r.Losses, 0)
	if !r.WentBackTo.IsZero() {
		fmt.Fprintf(w, "the metadata went back to its copy of %s\n", moment(r.WentBackTo))
	}
	printCheck(w, r.After)
}

// printList prints the items that a report lists, and how many of total it left out.
func printList(w io.Writer, label string, items []string, total uint64) {
	for _, item := range items {
		fmt.Fprintf(w, "%s: %s\n", label, printable(item))
	}
	if listed := uint64(len(items)); total > listed {
		fmt.Fprintf(w, "%s: %s more\n", label, count(total-listed))
	}
}
