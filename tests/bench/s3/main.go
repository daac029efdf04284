// S3 times PUT and GET of small and large objects, from 1 and from 32 clients, on any
// S3 servers.
//
//	go run ./tests/bench/s3 qssfs=http://KEY:SECRET@127.0.0.1:8014/bench other=http://...
//
// Each URL names a bucket that exists. No two objects share a block and none
// compresses. Every byte that is read is compared. A GET follows its PUT, so it may
// be served from memory.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// plan is what to time.
type plan struct {
	large   uint64
	objects int           // of the small size, at most
	limit   time.Duration // after which no more objects are begun
	rows    *regexp.Regexp
}

const smallSize = 4 << 10

func main() {
	log.SetFlags(0)
	large := flag.String("large", "256MiB", "the `size` of a large object")
	objects := flag.Int("objects", 20000, "time at most this many small objects in a row")
	limit := flag.Duration("time", 3*time.Second, "begin no more objects in a row after this long")
	rows := flag.String("rows", "", "time only the sizes and clients that match this `regexp`, such as \"KiB x32\"")
	flag.Parse()
	size, sizeErr := humanize.ParseBytes(*large)
	match, rowsErr := regexp.Compile(*rows)
	if err := errors.Join(sizeErr, rowsErr); err != nil {
		log.Fatal(err)
	}
	if flag.NArg() == 0 {
		log.Fatal("usage: s3 [flags] NAME=http://KEY:SECRET@HOST:PORT/BUCKET...\nThe first is compared with the best of the others.")
	}
	if err := run(os.Stdout, plan{size, *objects, *limit, match}, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, p plan, args []string) error {
	var servers []server
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\t\t")
	for _, arg := range args {
		s, err := parseServer(arg)
		if err != nil {
			return err
		}
		servers = append(servers, s)
		fmt.Fprintf(table, "%s\t", s.name)
	}
	fmt.Fprintln(table, "ratio\t")
	var logs []float64
	for _, size := range []uint64{smallSize, p.large} {
		for _, clients := range []int{1, 32} {
			row := fmt.Sprintf("%s x%d", strings.Replace(humanize.IBytes(size), ".0", "", 1), clients)
			if !p.rows.MatchString(row) {
				continue
			}
			rates, err := p.measure(servers, size, clients)
			if err != nil {
				return fmt.Errorf("%s: %w", row, err)
			}
			for _, method := range []string{"PUT", "GET"} {
				logs = append(logs, math.Log(printRow(table, method+" "+row, size, rates[method])))
			}
		}
	}
	var mean float64
	for _, l := range logs {
		mean += l / float64(len(logs))
	}
	fmt.Fprintf(table, "geometric mean\t%s%.2f\t\n", strings.Repeat("\t", len(servers)+1), math.Exp(mean))
	return table.Flush()
}

// measure returns each server's objects a second, by method.
func (p plan) measure(servers []server, size uint64, clients int) (map[string][]float64, error) {
	rates := map[string][]float64{}
	for _, s := range servers {
		w := work{server: s, seed: rand.Uint64(), size: size, clients: clients, objects: max(clients, 4), limit: p.limit}
		if size == smallSize {
			w.objects = max(p.objects, clients)
		}
		for _, method := range []string{"PUT", "GET"} {
			done, took, err := w.time(method)
			if err != nil {
				return nil, fmt.Errorf("%s on %s: %w", method, s.name, err)
			}
			w.objects, rates[method] = done, append(rates[method], float64(done)/took.Seconds())
		}
	}
	return rates, nil
}

// printRow returns the first rate over the best of the others.
func printRow(table io.Writer, name string, size uint64, rates []float64) (ratio float64) {
	unit, scale := "MiB/s", float64(size)/(1<<20)
	if size == smallSize {
		unit, scale = "op/s", 1
	}
	fmt.Fprintf(table, "%s\t%s\t", name, unit)
	for _, rate := range rates {
		fmt.Fprintf(table, "%.0f\t", rate*scale)
	}
	ratio = rates[0] / slices.Max(rates[min(1, len(rates)-1):])
	fmt.Fprintf(table, "%.2f\t\n", ratio)
	return ratio
}
