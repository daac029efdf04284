package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

func snapshotCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "snapshot",
		Short: "Create, list, delete and prune snapshots",
		Long: `A snapshot is one instant of a bucket, which is a top-level directory. It appears
read-only at MOUNT/_snapshots/BUCKET/NAME. To restore from it, use "qssfs clone".`,
		Example: `  qssfs snapshot create ./mnt/home
  qssfs snapshot prune ./mnt/home --keep-daily 7 --keep-monthly 12`,
	}, snapshotCreateCommand(), snapshotListCommand(), snapshotDeleteCommand(), snapshotPruneCommand())
}

// snapshotClient takes PATH, PATH/BUCKET or PATH/_snapshots[/BUCKET[/NAME]], and
// returns the bucket and the name that it holds, if it holds no more than most.
func snapshotClient(cmd *cobra.Command, path string, most int) (c *client, bucket, name string, err error) {
	if c, err = newClient(cmd, path); err != nil {
		return nil, "", "", err
	}
	parts := strings.FieldsFunc(c.Path, func(r rune) bool { return r == '/' })
	if len(parts) > 0 && parts[0] == store.SnapshotsName {
		parts = parts[1:]
	} else {
		most = 1
	}
	if len(parts) > most {
		return nil, "", "", fmt.Errorf("%s is not a bucket, which is a top-level directory", path)
	}
	parts = append(parts, "", "")
	return c, parts[0], parts[1], nil
}

func snapshotCreateCommand() *cobra.Command {
	var keepUntil string
	cmd := reporting(&cobra.Command{
		Use:   "create PATH/BUCKET [NAME]",
		Short: "Keep a bucket as it is now",
		Long: `Keep a bucket as it is now, while writers go on. NAME defaults to the date and
time. Before the date of --keep-until, no command or front end deletes the
snapshot; root on this machine can still remove the whole store.`,
		Example: `  qssfs snapshot create ./mnt/home
  qssfs snapshot create ./mnt/books audit --keep-until 2035-01-01`,
		Args: takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, bucket, _, err := snapshotClient(cmd, args[0], 1)
			if err != nil {
				return err
			} else if bucket == "" {
				return fmt.Errorf("a snapshot is of one bucket; name it as %s/BUCKET", strings.TrimRight(args[0], "/"))
			}
			request := control.SnapshotArgs{Bucket: bucket, Name: append(args, "")[1]}
			if cmd.Flags().Changed("keep-until") {
				if request.KeepUntil, err = parseDate(keepUntil); err != nil {
					return err
				}
			}
			made, err := run(c, control.CreateSnapshot, request)
			if err != nil {
				return err
			}
			return show(cmd, made, func(w io.Writer) {
				fmt.Fprintf(w, "created %s: %s, %s\n", printable(made.Path()), plural(made.Files, "file"), size(made.Bytes))
			})
		},
	})
	cmd.Flags().StringVar(&keepUntil, "keep-until", "", "refuse to delete it before this `date`, such as 2035-01-01")
	return cmd
}

func parseDate(text string) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf(`%q is not a date; write it like 2035-01-01 or "2035-01-01 18:00"`, text)
}

func snapshotListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list PATH[/BUCKET]",
		Aliases: []string{"ls"},
		Short:   "List the snapshots of a bucket, or of all",
		Example: "  qssfs snapshot list ./mnt",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, bucket, _, err := snapshotClient(cmd, args[0], 1)
			if err != nil {
				return err
			}
			list, err := run(c, control.ListSnapshots, bucket)
			if err != nil {
				return err
			}
			return show(cmd, orEmpty(list), func(w io.Writer) {
				fmt.Fprintln(w, "BUCKET\tNAME\tCREATED\tFILES\tSIZE\tKEPT UNTIL")
				for _, s := range list {
					kept := "-"
					if !s.KeepUntil.IsZero() {
						kept = moment(s.KeepUntil)
					}
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", printable(s.Bucket), printable(s.Name), moment(s.Created), count(s.Files), size(s.Bytes), kept)
				}
			})
		},
	})
}

func snapshotDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete PATH/BUCKET NAME",
		Short: "Delete a snapshot",
		Example: `  qssfs snapshot delete ./mnt/home before-upgrade
  qssfs snapshot delete ./mnt/_snapshots/home/before-upgrade`,
		Args: takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, bucket, name, err := snapshotClient(cmd, args[0], 3-len(args))
			if err != nil {
				return err
			}
			if len(args) == 2 {
				name = args[1]
			}
			if bucket == "" || name == "" {
				return usageError(cmd, errors.New("name a bucket and one of its snapshots"))
			}
			_, err = run(c, control.DeleteSnapshot, control.SnapshotArgs{Bucket: bucket, Name: name})
			return err
		},
	}
}

func snapshotPruneCommand() *cobra.Command {
	var request control.PruneArgs
	cmd := reporting(&cobra.Command{
		Use:   "prune PATH[/BUCKET]",
		Short: "Delete the snapshots that no rule keeps",
		Long: `Delete the snapshots that no rule keeps, of one bucket or of each. The rules mean
what they do in restic: only days, weeks and months that have a snapshot count,
and -1 has no end. With no rule, nothing is deleted.`,
		Example: "  qssfs snapshot prune ./mnt/home --keep-daily 7 --keep-weekly 4 --dry-run",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, bucket, _, err := snapshotClient(cmd, args[0], 1)
			if err != nil {
				return err
			}
			request.Bucket = bucket
			verdicts, err := run(c, control.Prune, request)
			if err != nil {
				return err
			}
			return show(cmd, orEmpty(verdicts), func(w io.Writer) { printVerdicts(w, verdicts, request.DryRun) })
		},
	})
	flags := cmd.Flags()
	flags.IntVar(&request.Keep.Last, "keep-last", 0, "keep the last `n` snapshots")
	flags.IntVar(&request.Keep.Daily, "keep-daily", 0, "keep the newest of each of the last `n` days")
	flags.IntVar(&request.Keep.Weekly, "keep-weekly", 0, "keep the newest of each of the last `n` weeks")
	flags.IntVar(&request.Keep.Monthly, "keep-monthly", 0, "keep the newest of each of the last `n` months")
	flags.BoolVarP(&request.DryRun, "dry-run", "n", false, "only say what would be deleted")
	return cmd
}

func printVerdicts(w io.Writer, verdicts []store.Verdict, dryRun bool) {
	gone, deleted := "deleted", uint64(0)
	if dryRun {
		gone = "would delete"
	}
	for _, v := range verdicts {
		fate := "keep"
		if !v.Keep {
			fate = gone
			deleted++
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", fate, printable(v.Bucket), printable(v.Name), moment(v.Created), strings.Join(v.Reasons, ", "))
	}
	fmt.Fprintf(w, "%s %d of %s\n", gone, deleted, plural(uint64(len(verdicts)), "snapshot"))
}
