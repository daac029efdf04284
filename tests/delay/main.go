// Delay makes a server on this machine seem far away, for benchmarks:
//
//	delay -add 20ms 127.0.0.1:15432 127.0.0.1:5432
//
// It listens on the first address and passes connections on to the second. When it
// is told to stop it prints how many round trips it carried.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/internal/relay"
)

func main() {
	add := flag.Duration("add", 20*time.Millisecond, "time to add to each round trip")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: delay [-add TIME] LISTEN SERVER")
	}
	r, err := relay.Start(flag.Arg(0), flag.Arg(1), *add)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	<-ctx.Done()
	fmt.Println(r.Trips.Load(), "round trips")
}
