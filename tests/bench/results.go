package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// results is what -json saves.
type results struct {
	Targets []string `json:"targets"` // the first is compared with the peers
	Peers   []string `json:"peers"`
	Rows    []*row   `json:"rows"`
}

type row struct {
	Name    string               `json:"name"`
	Wide    bool                 `json:"wide,omitempty"`
	Seconds map[string][]float64 `json:"seconds"` // by target, one for each repeat
}

func (r *results) add(name string, wide bool, target string, seconds float64) {
	i := slices.IndexFunc(r.Rows, func(w *row) bool { return w.Name == name })
	if i < 0 {
		i, r.Rows = len(r.Rows), append(r.Rows, &row{name, wide, map[string][]float64{}})
	}
	r.Rows[i].Seconds[target] = append(r.Rows[i].Seconds[target], seconds)
}

func (w *row) median(target string) float64 {
	s := slices.Sorted(slices.Values(w.Seconds[target]))
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// speedup is how many times faster the first target is than the row's best peer.
func (r *results) speedup(w *row) float64 {
	best := math.Inf(1)
	for _, peer := range r.Peers {
		best = min(best, w.median(peer))
	}
	return best / w.median(r.Targets[0])
}

// table is Markdown: the main rows, then the wide ones, each with their own mean.
func (r *results) table() string {
	var tables []string
	for _, wide := range []bool{false, true} {
		if rows := slices.DeleteFunc(slices.Clone(r.Rows), func(w *row) bool { return w.Wide != wide }); len(rows) > 0 {
			tables = append(tables, r.tableOf(rows))
		}
	}
	return strings.Join(tables, "\n")
}

func (r *results) tableOf(rows []*row) string {
	var text strings.Builder
	line := func(name string, cells []string, ratio string) {
		if len(r.Peers) > 0 {
			cells = append(slices.Clip(cells), ratio)
		}
		fmt.Fprintf(&text, "| %s | %s |\n", name, strings.Join(cells, " | "))
	}
	line("seconds", r.Targets, r.Targets[0]+" vs best peer")
	line("---", slices.Repeat([]string{"---:"}, len(r.Targets)), "---:")
	logs := 0.0
	for _, w := range rows {
		var cells []string
		for _, target := range r.Targets {
			cells = append(cells, fmt.Sprintf("%.2f", w.median(target)))
		}
		line(w.Name, cells, fmt.Sprintf("%.2fx", r.speedup(w)))
		logs += math.Log(r.speedup(w))
	}
	if len(r.Peers) > 0 {
		line("geometric mean", make([]string, len(r.Targets)), fmt.Sprintf("%.2fx", math.Exp(logs/float64(len(rows)))))
	}
	return text.String()
}
