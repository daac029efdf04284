// Bench times the same work in any directories, so that any filesystem can
// stand beside another.
//
//	go run ./tests/bench -tree "$(go env GOROOT)" -peers other \
//		-remount 'qssfs=qssfs umount /mnt/q && qssfs mount /srv/q /mnt/q' \
//		qssfs=/mnt/q other=/mnt/other
//
// A write is timed through a host sync. A read is timed from a new mount with an
// empty page cache, which takes root.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const usage = `usage: bench [flags] NAME=DIR...
       bench -from FILE [-svg FILE]

The first directory is the one compared with the peers.
`

var (
	tree     = flag.String("tree", "", "the `directory` to archive and copy, such as GOROOT")
	size     = flag.String("size", "1GiB", "the `size` of the large file; counts of operations scale with it")
	rows     = flag.String("rows", "", "time only the rows that match this `regexp`")
	wide     = flag.Bool("wide", false, "add parallel streams, write sizes, generations and a VM image")
	repeat   = flag.Int("repeat", 3, "report the median of this many runs")
	peers    = flag.String("peers", "", "compare with the best of these comma-separated `names` in each row")
	warm     = flag.Bool("warm", false, "leave the page cache alone: needs no root, but flatters every read")
	jsonPath = flag.String("json", "", "save every time in this `file`")
	svgPath  = flag.String("svg", "", "draw a chart in this `file`")
	from     = flag.String("from", "", "report on this saved JSON `file` instead of measuring")
	remounts = commandFlag("remount", "`NAME=COMMAND` that unmounts and mounts a target")
	resets   = commandFlag("reset", "`NAME=COMMAND` that makes a target anew, so that it remembers no deleted data")
)

func commandFlag(name, help string) map[string]string {
	commands := map[string]string{}
	flag.Func(name, help, func(arg string) error {
		target, command, ok := strings.Cut(arg, "=")
		if !ok {
			return errors.New("want NAME=COMMAND")
		}
		commands[target] = command
		return nil
	})
	return commands
}

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		log.Print(usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	obtain := measure
	if *from != "" {
		obtain = load
	}
	r, err := obtain()
	if err != nil {
		return err
	}
	fmt.Print(r.table())
	if *jsonPath != "" {
		text, err := json.MarshalIndent(r, "", " ")
		if err := errors.Join(err, os.WriteFile(*jsonPath, append(text, '\n'), 0o644)); err != nil {
			return err
		}
	}
	if *svgPath != "" {
		return os.WriteFile(*svgPath, []byte(r.chart()), 0o644)
	}
	return nil
}

func load() (*results, error) {
	text, err := os.ReadFile(*from)
	if err != nil {
		return nil, err
	}
	r := new(results)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s: %w", *from, err)
	}
	if len(r.Targets) == 0 || len(r.Rows) == 0 {
		return nil, fmt.Errorf("%s holds no results", *from)
	}
	return r, nil
}

func measure() (*results, error) {
	if flag.NArg() == 0 || *tree == "" || *repeat < 1 {
		return nil, errors.New("give -tree and at least one NAME=DIR to run at least once; see -help")
	}
	r := &results{Peers: strings.FieldsFunc(*peers, func(c rune) bool { return c == ',' })}
	b := &bench{results: r, dropCaches: !*warm}
	for _, arg := range flag.Args() {
		name, dir, ok := strings.Cut(arg, "=")
		if !ok || slices.Contains(r.Targets, name) {
			return nil, fmt.Errorf("%q is not NAME=DIR with a name of its own", arg)
		}
		r.Targets = append(r.Targets, name)
		b.targets = append(b.targets, target{name, dir, remounts[name], resets[name]})
	}
	named := slices.Clone(r.Peers)
	for _, commands := range []map[string]string{remounts, resets} {
		for name := range commands {
			named = append(named, name)
		}
	}
	for _, name := range named {
		if !slices.Contains(r.Targets, name) {
			return nil, fmt.Errorf("no target is named %q", name)
		}
	}
	bytes, err := humanize.ParseBytes(*size)
	if err != nil || bytes == 0 || bytes%(16<<20) != 0 {
		return nil, fmt.Errorf("-size %s is not a multiple of 16MiB", *size)
	}
	b.size = int64(bytes)
	if b.selected, err = regexp.Compile(*rows); err != nil {
		return nil, err
	}
	if b.tree, err = filepath.Abs(*tree); err != nil {
		return nil, err
	}
	scenarios := mainScenarios(b.size)
	if *wide {
		scenarios = append(scenarios, wideScenarios(b.size)...)
	}
	return r, b.run(scenarios, *repeat)
}
