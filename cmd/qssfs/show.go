package main

import (
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// reporting gives a command the flag that show obeys.
func reporting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print the report as JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

// show prints a report as JSON, or as text in which tabs separate columns.
func show(cmd *cobra.Command, report any, text func(io.Writer)) error {
	if wantsJSON(cmd) {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		return out.Encode(report)
	}
	_, err := os.Stdout.WriteString(columns(text))
	return err
}

func columns(text func(io.Writer)) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	text(w)
	_ = w.Flush() // a Builder takes everything
	return out.String()
}

// printable escapes whatever a terminal would obey or garble. File names may
// hold any bytes.
func printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			out.WriteString(text[:n])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:n]), `"`))
		}
		text = text[n:]
	}
	return out.String()
}

func size[N int64 | uint64](n N) string {
	if n < 0 {
		return "-" + size(-n)
	}
	return humanize.IBytes(uint64(n))
}

func count[N int | int64 | uint64](n N) string { return humanize.Comma(int64(n)) }

func plural(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

// orEmpty keeps an empty list from printing as null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func isTerminal(f *os.File) bool {
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}
