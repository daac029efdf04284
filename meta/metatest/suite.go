package metatest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/qssfs/qssfs/meta"
)

// Opener opens one database, each time after the last Backend was closed.
type Opener func() meta.Backend

// Run holds a Backend to its contract. create makes an empty database.
func Run(t *testing.T, create func(*testing.T) Opener) {
	t.Run("AgreesWithAMap", func(t *testing.T) { agreesWithAMap(t, create(t)) })
	t.Run("KeepsALargeBatch", func(t *testing.T) { keepsALargeBatch(t, create(t)) })
	t.Run("SnapshotStandsStill", func(t *testing.T) { snapshotStandsStill(t, create(t)) })
	t.Run("ReadersNeverGoBack", func(t *testing.T) { readersNeverGoBack(t, create(t)) })
}

// Changes is a batch, or a model of a database.
type Changes map[string][]byte

// Apply stores c, or ends the test.
func (c Changes) Apply(t testing.TB, b meta.Backend) {
	t.Helper()
	check(t, b.Apply(maps.All(c)))
}

// Require ends the test unless r holds exactly c.
func (c Changes) Require(t testing.TB, r meta.Reader) {
	t.Helper()
	c.requireScan(t, r, "", "\xff", len(c)+1)
}

func (c Changes) requireScan(t testing.TB, r meta.Reader, from, to string, limit int) {
	t.Helper()
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(key string) bool { return key < from || key >= to })
	var got []string
	check(t, r.Scan(from, to, func(key string, value []byte) bool {
		if !bytes.Equal(value, c[key]) {
			t.Errorf("scan gave %q the value %.20x, want %.20x", key, value, c[key])
		}
		got = append(got, key)
		return len(got) < limit
	}))
	if want = want[:min(len(want), limit)]; !slices.Equal(got, want) {
		t.Fatalf("scan of [%q, %q) gave %d keys, want %d:\n%.300s\n%.300s", from, to, len(got), len(want),
			fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	}
}

func (c Changes) requireGet(t testing.TB, r meta.Reader, key string) {
	t.Helper()
	got, err := r.Get(key)
	if check(t, err); !bytes.Equal(got, c[key]) || got != nil && len(got) == 0 {
		t.Fatalf("%q is %.20x, want %.20x", key, got, c[key])
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func agreesWithAMap(t *testing.T, open Opener) {
	rng := rand.New(rand.NewPCG(1, 2))
	key := func() string {
		key := []byte{"bdi"[rng.IntN(3)]}
		for range rng.IntN(5) {
			key = append(key, "\x00\x01'\\\xff"[rng.IntN(5)])
		}
		return string(key)
	}
	b, model := open(), Changes{}
	for step := range 3000 {
		switch n := rng.IntN(1000); {
		case n < 40:
			batch := Changes{}
			for range rng.IntN(200) {
				batch[key()] = bytes.Repeat(fmt.Append(nil, step), 1+rng.IntN(40))
			}
			from, to := key(), key()
			for old := range model {
				if n < 10 && from <= old && old < to {
					batch[old] = nil
				}
			}
			batch[key()] = nil
			batch.Apply(t, b)
			maps.Copy(model, batch)
			maps.DeleteFunc(model, func(_ string, value []byte) bool { return value == nil })
		case n < 42:
			check(t, b.Compact(t.Context()))
		case n < 45:
			check(t, b.Close())
			b = open()
		case n < 100:
			b.Prefetch([]string{key(), key(), key()})
		case n < 400:
			model.requireScan(t, b, key(), key(), 1+rng.IntN(300))
		default:
			model.requireGet(t, b, key())
		}
	}
	model.Require(t, b)
	check(t, b.Verify(t.Context()))
	check(t, b.Close())
}

func keepsALargeBatch(t *testing.T, open Opener) {
	b, batch := open(), Changes{}
	for i := range 30000 {
		batch[fmt.Sprint("i", i)] = fmt.Append(nil, i)
	}
	for i := range 100 {
		batch[fmt.Sprint("x", i)] = bytes.Repeat([]byte{byte(i)}, 128<<10)
	}
	batch.Apply(t, b)
	batch.Require(t, b)
	check(t, b.Close())
	b = open()
	batch.Require(t, b)
	check(t, b.Close())
}

func snapshotStandsStill(t *testing.T, open Opener) {
	b, before := open(), Changes{"a": {1}, "b": {1}}
	before.Apply(t, b)
	snapshot, err := b.Snapshot()
	check(t, err)
	Changes{"a": nil, "b": {2}, "c": {2}}.Apply(t, b)
	check(t, b.Compact(t.Context()))
	before.Require(t, snapshot)
	check(t, snapshot.Scan("a", "b", func(string, []byte) bool {
		before.requireGet(t, snapshot, "c") // a visitor may read
		return true
	}))
	snapshot.Close()
	Changes{"b": {2}, "c": {2}}.Require(t, b)
	check(t, b.Close())
}

func readersNeverGoBack(t *testing.T, open Opener) {
	const keys, rounds = 50, 40
	b := open()
	var readers sync.WaitGroup
	for round := range byte(rounds) {
		batch := Changes{}
		for i := range keys {
			batch[fmt.Sprint("i", i)] = []byte{round}
		}
		batch.Apply(t, b)
		readers.Go(func() {
			for key := range batch {
				if value, err := b.Get(key); err != nil || len(value) != 1 || value[0] < round {
					t.Errorf("after round %d, %q is %v, %v", round, key, value, err)
				}
			}
		})
	}
	readers.Wait()
	check(t, b.Close())
}
