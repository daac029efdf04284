package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

func example() *results {
	return &results{Targets: []string{"ours", "a", "b<", "scale"}, Peers: []string{"a", "b<"}, Rows: []*row{
		{Name: "write", Seconds: map[string][]float64{"ours": {9, 1, 0.5}, "a": {8}, "b<": {20}, "scale": {0.1}}},
		{Name: "read & more", Seconds: map[string][]float64{"ours": {1, 3}, "a": {30}, "b<": {4}, "scale": {0.1}}},
	}}
}

func TestTableComparesMediansWithTheBestPeerOfEachRow(t *testing.T) {
	want := `| seconds | ours | a | b< | scale | ours vs best peer |
| --- | ---: | ---: | ---: | ---: | ---: |
| write | 1.00 | 8.00 | 20.00 | 0.10 | 8.00x |
| read & more | 2.00 | 30.00 | 4.00 | 0.10 | 2.00x |
| geometric mean |  |  |  |  | 4.00x |
`
	if got := example().table(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestChartIsXMLWithABarForEachTime(t *testing.T) {
	var svg struct {
		Rects []struct{} `xml:"rect"`
	}
	rig.Must(t, xml.Unmarshal([]byte(example().chart()), &svg))
	if len(svg.Rects) != 1+8 {
		t.Errorf("%d rectangles, want a background and 8 bars", len(svg.Rects))
	}
}

func TestSelectedRowGetsItsPreparationAndANewMount(t *testing.T) {
	need.Program(t, "rsync")
	dir, source := t.TempDir(), rig.Scratch(t)
	source.WriteRandom("sub/file", 1000)
	commands := filepath.Join(t.TempDir(), "commands")
	b := &bench{
		place:    place{tree: source.Dir, size: 16 << 20},
		targets:  []target{{"host", dir, "echo remount >>" + commands, "echo reset >>" + commands}},
		selected: regexp.MustCompile("whole tree"),
		results:  &results{},
	}
	rig.Must(t, b.run(mainScenarios(b.size), 1))
	if rows := b.results.Rows; len(rows) != 1 || len(rows[0].Seconds["host"]) != 1 {
		t.Errorf("got %d rows, want one with one time", len(rows))
	}
	ran, err := os.ReadFile(commands)
	rig.Must(t, err)
	if got := strings.Join(strings.Fields(string(ran)), " "); got != "reset remount" {
		t.Errorf("ran %q, want reset, then remount", got)
	}
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("left %v behind", left)
	}
}
