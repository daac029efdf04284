package soak_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// A sample has one value for each of watched.
type sample [len(watched)]float64

// Each may rise by its slack, which covers what is bounded by design, such as caches
// and the files of open packs. A leak by the operation passes it in seconds.
var watched = [...]struct {
	name, metric string
	slack        float64
}{
	{"MiB of memory", "", 96},
	{"descriptors", "process_open_fds", 128},
	{"goroutines", "go_goroutines", 32},
}

func (s sample) String() (text string) {
	for i, w := range watched {
		text += fmt.Sprintf(", %.0f %s", s[i], w.name)
	}
	return text[2:]
}

// gauges are the samples of each daemon in turn.
type gauges struct {
	lives                        [][]sample
	scrubbedEarlier, scrubbedNow float64 // bytes
}

func (g *gauges) newLife() {
	g.lives, g.scrubbedEarlier, g.scrubbedNow = append(g.lives, nil), g.scrubbed(), 0
}

func (g *gauges) scrubbed() float64 { return g.scrubbedEarlier + g.scrubbedNow }

func (g *gauges) latest() sample { return median(g.lives[len(g.lives)-1]) }

func (g *gauges) sample(s *soak) {
	taken := sample{float64(s.AnonymousMemory() >> 20)}
	page, err := scrape(s.servers["metrics"])
	read := func(metric string, into *float64) {
		if _, value, _ := strings.Cut(page, "\n"+metric+" "); err == nil {
			_, err = fmt.Sscan(value, into)
		}
	}
	for i := 1; i < len(watched); i++ {
		read(watched[i].metric, &taken[i])
	}
	if read("qssfs_scrubbed_bytes_total", &g.scrubbedNow); err != nil { // the server gives up on a slow answer, and the machine may be busy
		s.t.Log("a sample is lost: ", err)
		return
	}
	life := &g.lives[len(g.lives)-1]
	*life = append(*life, taken)
}

func scrape(address string) (string, error) {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, response.Body.Close())
}

// requireFlat compares the second quarter with the last, of the whole run and of the
// daemons' lives: a kill hides a leak from the first comparison.
func (g *gauges) requireFlat(t *testing.T) {
	all := slices.Concat(g.lives...)
	if len(all) == 0 {
		t.Fatal("no sample was taken")
	}
	var young, old []sample
	for _, life := range g.lives {
		young, old = append(young, quarter(life, 1)...), append(old, quarter(life, 3)...)
	}
	for over, pair := range map[string][2][]sample{"the run": {quarter(all, 1), quarter(all, 3)}, "a daemon's life": {young, old}} {
		early, late := median(pair[0]), median(pair[1])
		t.Logf("over %s: from %v to %v", over, early, late)
		for i, w := range watched {
			// Caches take half a minute to fill, and the race detector's memory only grows.
			settled := w.metric != "" || len(pair[0]) >= 30 && !*raceDaemon
			if settled && late[i] > early[i]+w.slack {
				t.Errorf("over %s, %.0f %s grew to %.0f", over, early[i], w.name, late[i])
			}
		}
	}
}

func quarter(samples []sample, n int) []sample {
	return samples[len(samples)*n/4 : (len(samples)*(n+1)+3)/4]
}

func median(samples []sample) (middle sample) {
	for i := 0; i < len(middle) && len(samples) > 0; i++ {
		values := make([]float64, len(samples))
		for k := range samples {
			values[k] = samples[k][i]
		}
		slices.Sort(values)
		middle[i] = values[len(values)/2]
	}
	return middle
}
