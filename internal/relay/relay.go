// Package relay is a TCP proxy for tests and benchmarks, which makes a server on
// this machine seem far away, or makes the way to it fail.
package relay

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Relay passes connections on to one server.
type Relay struct {
	// Trips counts the times that a client spoke and was then answered.
	Trips atomic.Int64
	// Mute is how many answers to lose, each along with its connection.
	Mute atomic.Int64
	// Garble is how many large transfers to a server get one byte flipped.
	Garble atomic.Int64
	// Down cuts every connection that speaks.
	Down atomic.Bool

	listener net.Listener
	server   string
	delay    time.Duration
}

// Start listens on address, and adds roundTrip to each exchange with server.
func Start(address, server string, roundTrip time.Duration) (*Relay, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, server: server, delay: roundTrip / 2}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client)
		}
	}()
	return r, nil
}

// Addr returns the address that clients dial.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Close stops accepting. Connections last until one of their ends closes.
func (r *Relay) Close() error { return r.listener.Close() }

// take uses one of a count up, if any is left.
func take(count *atomic.Int64) bool {
	n := count.Load()
	return n > 0 && count.CompareAndSwap(n, n-1)
}

func (r *Relay) serve(client net.Conn) {
	server, err := net.Dial("tcp", r.server)
	if err != nil {
		_ = client.Close() // which is how the client learns of it
		return
	}
	var asked atomic.Bool
	go r.pump(server, client, func(data []byte) bool {
		if len(data) > 8<<10 && take(&r.Garble) {
			data[len(data)-1] ^= 1
		}
		asked.Store(true)
		return true
	})
	r.pump(client, server, func([]byte) bool {
		if asked.Swap(false) {
			r.Trips.Add(1)
		}
		return !take(&r.Mute)
	})
}

// pump delays bytes without slowing their flow, for as long as pass allows.
func (r *Relay) pump(to, from net.Conn, pass func([]byte) bool) {
	type parcel struct {
		data []byte
		due  time.Time
	}
	parcels := make(chan parcel, 256)
	var writer sync.WaitGroup
	writer.Go(func() {
		for p := range parcels {
			time.Sleep(time.Until(p.due))
			if _, err := to.Write(p.data); err != nil {
				_ = from.Close() // ends the reads below
			}
		}
	})
	buf := make([]byte, 256<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || r.Down.Load() || !pass(buf[:n]) {
			break
		}
		parcels <- parcel{slices.Clone(buf[:n]), time.Now().Add(r.delay)}
	}
	close(parcels)
	writer.Wait()
	_, _ = to.Close(), from.Close() // the other pump may have closed them
}
