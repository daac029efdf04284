package cas

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
)

func cutWhole(data []byte) []Cut { return new(Cutter).Cut(nil, data, true) }

// requireSameCutsInPieces also ends a copy of the Cutter now and then.
func requireSameCutsInPieces(t testing.TB, data []byte, seed uint64) {
	t.Helper()
	want, rng := cutWhole(data), rand.New(rand.NewPCG(seed, 0))
	var c Cutter
	var got []Cut
	done, limit := 0, 2<<rng.IntN(20)
	for end := 0; end < len(data); {
		end = min(end+rng.IntN(limit), len(data))
		fresh := c.Cut(nil, data[done:end:end], false)
		for _, cut := range fresh {
			done += cut.Len
		}
		if got = append(got, fresh...); end-done >= MaxBlock {
			t.Fatalf("%d bytes were left", end-done)
		}
		if twin := c; rng.IntN(1+len(data)/limit) < 2 &&
			!slices.Equal(twin.Cut(slices.Clone(got), data[done:end], true), cutWhole(data[:end])) {
			t.Fatalf("a copy ended at %d cuts otherwise than a stream of that length", end)
		}
	}
	if got = c.Cut(got, data[done:], true); !slices.Equal(got, want) {
		t.Fatalf("in pieces: %v\nwhole: %v", got, want)
	}
	total := 0
	for _, cut := range want {
		if total += cut.Len; cut.Len < 1 || cut.Len > MaxBlock {
			t.Fatalf("a cut of %d bytes", cut.Len)
		}
	}
	if total != len(data) {
		t.Fatalf("cuts cover %d of %d bytes", total, len(data))
	}
}

func lengths(cuts []Cut) (list []int) {
	for _, cut := range cuts {
		list = append(list, cut.Len)
	}
	return list
}

// New cut points need a new CutterName: stored data would stop matching.
func TestCutPointsArePinned(t *testing.T) {
	want := []int{
		45241, 45114, 45882, 51593, 50049, 52530, 81566, 49911, 52046, 45100, 54655,
		45677, 49326, 45687, 68933, 52846, 50825, 45317, 51666, 49526, 15086,
	}
	if got := lengths(cutWhole(seededBytes(1, 1<<20))); !slices.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestContentIsCutAsTheLibraryCutsIt(t *testing.T) {
	data := slices.Concat(seededBytes(2, 1<<20), make([]byte, 1<<20), bytes.Repeat([]byte("ab"), 300<<10),
		seededBytes(3, 100<<10), make([]byte, 400<<10))
	var want []int
	for rest := data; len(rest) > 0; rest = rest[want[len(want)-1]:] {
		skipped := min(len(rest), 42<<10)
		c, err := chunkers.NewChunker("jc-v1.1.0", bytes.NewReader(rest[skipped:]), &chunkers.ChunkerOpts{MinSize: 2 << 10, NormalSize: 8 << 10, MaxSize: 214 << 10})
		noError(t, err)
		chunk, err := c.Next()
		if !errors.Is(err, io.EOF) {
			noError(t, err)
		}
		want = append(want, skipped+len(chunk))
	}
	if got := lengths(cutWhole(data)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for seed := range uint64(12) {
		requireSameCutsInPieces(t, data, seed)
	}
}

func TestCuttingDoesNotAllocate(t *testing.T) {
	data, cuts := nestedArchive(t, 2), make([]Cut, 0, 1000)
	if n := testing.AllocsPerRun(3, func() { var c Cutter; c.Cut(cuts, data, true) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// The fuzzer's bytes go over an archive's. Checksums are then made good, so that
// it reaches the fields behind them.
func FuzzCut(f *testing.F) {
	archive := nestedArchive(f, 1)
	f.Add([]byte("\x80\x00\x00\x00\x7f\xff\xff\xff\xff\xff\xff\xff"), uint32(tarSizeAt), uint32(0), uint64(1))
	f.Add([]byte("S"), uint32(tarKindAt), uint32(700), uint64(2))
	f.Add([]byte("12 size=777\n"), uint32(tarRecord), uint32(0), uint64(3))
	f.Fuzz(func(t *testing.T, patch []byte, at, lost uint32, seed uint64) {
		data := slices.Clone(archive)
		start := int(at) % len(data)
		copy(data[start:], patch)
		if seed%4 != 0 {
			sealHeader(data[start&^(tarRecord-1):], false)
		}
		requireSameCutsInPieces(t, data[:len(data)-int(lost)%len(data)], seed)
	})
}

func BenchmarkCut(b *testing.B) {
	for name, data := range map[string][]byte{
		"random": seededBytes(1, 8<<20), "zeros": make([]byte, 8<<20), "repeated": bytes.Repeat([]byte{1}, 8<<20),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				cutWhole(data)
			}
		})
	}
}
