package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/store"
)

func statsCommand() *cobra.Command {
	var watch bool
	cmd := reporting(&cobra.Command{
		Use:   "stats PATH",
		Short: "Show what a store holds, and what it saves",
		Example: `  qssfs stats ./mnt
  qssfs stats --watch ./mnt
  qssfs stats --json ./store`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if watch {
				return watchStats(cmd, args[0])
			}
			status, err := runOn(cmd, args[0], control.Stats, struct{}{})
			if err != nil {
				return err
			}
			return show(cmd, status, func(w io.Writer) { printStats(w, status.Stats) })
		},
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh every second, with throughput, until Ctrl-C")
	return cmd
}

func printStats(w io.Writer, s store.Stats) {
	held := s.LogicalBytes + s.SnapshotBytes
	saved := func(by string, n uint64) {
		fmt.Fprintf(w, "saved by %s\t%s\t%.1f%%\n", by, size(n), 100*float64(n)/float64(max(held, 1)))
	}
	fmt.Fprintf(w, "files\t%s\n", count(s.Files))
	fmt.Fprintf(w, "logical size\t%s\n", size(s.LogicalBytes))
	if s.SnapshotBytes > 0 {
		fmt.Fprintf(w, "in snapshots\t%s\n", size(s.SnapshotBytes))
	}
	fmt.Fprintf(w, "stored size\t%s", size(s.StoredBytes))
	if s.StoredBytes > 0 && held > s.StoredBytes {
		fmt.Fprintf(w, "\t%.2fx smaller", float64(held)/float64(s.StoredBytes))
	}
	fmt.Fprintln(w)
	saved("dedup", s.DedupSavedBytes)
	saved("compression", s.CompressionSavedBytes)
	if s.SparseSavedBytes > 0 {
		saved("holes", s.SparseSavedBytes)
	}
	if s.GarbageBytes > 0 {
		fmt.Fprintf(w, "to be collected\t%s\n", size(s.GarbageBytes))
	}
	scrubbed := "not yet"
	if !s.LastScrub.IsZero() {
		scrubbed = s.LastScrub.Local().Format(time.DateOnly)
	}
	fmt.Fprintf(w, "last scrub\t%s\n", scrubbed)
	if s.DamagedPacks > 0 {
		fmt.Fprintf(w, "DAMAGE\tin %s; \"qssfs check\" names the files\n", plural(s.DamagedPacks, "pack"))
	}
	if s.MetadataDamage != "" {
		fmt.Fprintf(w, "DAMAGE\t%s\n", printable(s.MetadataDamage))
	}
	if s.Failure != "" {
		fmt.Fprintf(w, "FAILED\t%s\n", printable(s.Failure))
	}
}

// watchStats redraws in place on a terminal. Anywhere else it appends, and as
// JSON one line at a time.
func watchStats(cmd *cobra.Command, path string) error {
	c, err := newClient(cmd, path)
	if err != nil {
		return err
	}
	ctx, ticks := cmd.Context(), time.Tick(time.Second)
	var before control.Status
	var then time.Time
	for {
		now, err := run(c, control.Stats, struct{}{})
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case wantsJSON(cmd):
			err = json.NewEncoder(os.Stdout).Encode(now)
		default:
			if then.IsZero() {
				before = now
			}
			err = drawFrame(columns(func(w io.Writer) {
				printStats(w, now.Stats)
				printRates(w, before, now, time.Since(then))
			}))
		}
		if err != nil {
			return err
		}
		before, then = now, time.Now()
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
	}
}

func printRates(w io.Writer, before, now control.Status, over time.Duration) {
	rate := func(what string, from, to uint64) { // a remount restarts the counts
		fmt.Fprintf(w, "%s\t%s/s\n", what, size(uint64(float64(to-min(from, to))/over.Seconds())))
	}
	rate("writing", before.Activity.WrittenBytes, now.Activity.WrittenBytes)
	rate("storing", before.StoredBytes, now.StoredBytes)
	rate("reading", before.Activity.ReadBytes, now.Activity.ReadBytes)
}

func drawFrame(frame string) error {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	if isTerminal(os.Stdout) {
		frame = home + strings.ReplaceAll(frame, "\n", eraseLine+"\n") + eraseBelow
	} else {
		frame += "\n"
	}
	_, err := os.Stdout.WriteString(frame)
	return err
}
