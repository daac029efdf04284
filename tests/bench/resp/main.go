// Command resp times SET on any Redis server. Unlike redis-benchmark, which sends one
// value over and over, it gives a deduplicating store nothing to share or compress.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

type row struct{ size, clients, pipeline int }

var rows = []row{{4 << 10, 1, 1}, {4 << 10, 32, 1}, {4 << 10, 1, 64}, {1 << 20, 1, 1}, {1 << 20, 32, 1}, {64 << 20, 1, 1}}

func main() {
	password := flag.String("password", "", "for AUTH")
	length := flag.Duration("time", 2*time.Second, "how long each row runs")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: resp [-password P] [-time D] HOST:PORT")
		os.Exit(2)
	}
	client := redis.NewClient(&redis.Options{Addr: flag.Arg(0), Password: *password, PoolSize: 32, MaxRetries: -1, ReadTimeout: time.Minute})
	if err := errors.Join(run(client, *length), client.Close()); err != nil {
		fmt.Fprintln(os.Stderr, "resp:", err)
		os.Exit(1)
	}
}

func run(client *redis.Client, length time.Duration) error {
	fmt.Printf("%8s %8s %9s %9s %7s\n", "value", "clients", "pipeline", "SET/s", "MiB/s")
	for _, r := range rows {
		rate, err := r.measure(client, length)
		if err != nil {
			return err
		}
		fmt.Printf("%8s %8d %9d %9.1f %7.1f\n", humanize.IBytes(uint64(r.size)), r.clients, r.pipeline, rate, rate*float64(r.size)/(1<<20))
	}
	return nil
}

func (r row) measure(client *redis.Client, length time.Duration) (perSecond float64, err error) {
	var done atomic.Int64
	group, ctx := errgroup.WithContext(context.Background())
	buffers := make([]byte, r.clients*r.pipeline*r.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(buffers) // never fails
	began := time.Now()
	for values := range slices.Chunk(buffers, r.pipeline*r.size) {
		group.Go(func() error {
			for pipe := client.Pipeline(); time.Since(began) < length; done.Add(int64(r.pipeline)) {
				for at := 0; at < len(values); at += 2 << 10 { // well within the smallest block
					binary.LittleEndian.PutUint64(values[at:], rand.Uint64())
				}
				for value := range slices.Chunk(values, r.size) {
					pipe.Set(ctx, fmt.Sprintf("bench-%016x", rand.Uint64()), value, 0)
				}
				if _, err := pipe.Exec(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds(), err
}
