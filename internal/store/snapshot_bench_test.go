package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/qssfs/qssfs/config"
)

func flushing(o *Options) { o.Config.Durability = config.Default().Store.Durability }

// timeSnapshots snapshots bucket b beside a writer, and reports that one's longest wait.
func timeSnapshots(b *testing.B, r *rig) {
	r.mkdir("other")
	r.reopen()
	stop, longest := make(chan struct{}), make(chan time.Duration)
	go func() {
		var pause time.Duration
		for i := 0; ; i++ {
			select {
			case <-stop:
				longest <- pause
				return
			case <-time.After(time.Millisecond):
			}
			began := time.Now()
			r.write(fmt.Sprint("other/", i), text(byte(i), 2000))
			pause = max(pause, time.Since(began))
		}
	}()
	for b.Loop() {
		_, err := r.CreateSnapshot(b.Context(), "b", SnapshotOptions{})
		r.must(err)
	}
	close(stop)
	b.ReportMetric(float64((<-longest).Microseconds())/1000, "ms-longest-write")
}

func BenchmarkSnapshotOf100000Files(b *testing.B) {
	r := newRig(b, flushing)
	r.mkdir("b")
	data := text(0, 1000)
	for i := range 100_000 {
		if i%100 == 0 {
			r.mkdir(fmt.Sprint("b/", i/100))
		}
		r.write(fmt.Sprint("b/", i/100, "/file-", i), fmt.Append(data, i)) // a block each
	}
	timeSnapshots(b, r)
}

func BenchmarkSnapshotOf100GiBFile(b *testing.B) {
	const part = 64 << 20
	r := newRig(b, flushing)
	r.mkdir("b")
	h := r.createFile("b/image")
	r.must(h.Write(random(0, part), 0))
	for at := uint64(part); at < 100<<30; at += part {
		_, err := h.CopyRange(0, h, at, part)
		r.must(err)
	}
	r.must(h.Close())
	timeSnapshots(b, r)
}
