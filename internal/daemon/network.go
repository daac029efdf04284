package daemon

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/metrics"
	"github.com/qssfs/qssfs/internal/resp"
	"github.com/qssfs/qssfs/internal/s3"
)

type server interface {
	Addr() net.Addr
	io.Closer
}

// listen starts each server that is configured.
func (d *daemon) listen() (err error) {
	if address := d.Config.MetricsAddress(); address != nil {
		d.metrics, err = metrics.Listen(address.String(), d.store, d.log)
		err = d.started("metrics", d.metrics, err)
	}
	if c := d.Config.S3; c != nil && err == nil {
		s, failed := s3.Listen(d.store, *c, s3.Options{Log: d.log, Observe: d.metrics.Observer("s3")})
		err = d.started("S3", s, failed)
	}
	if c := d.Config.RESP; c != nil && err == nil {
		s, failed := resp.Listen(d.store, *c, resp.Options{Log: d.log, Observe: d.metrics.Observer("resp")})
		err = d.started("RESP", s, failed)
	}
	return err
}

func (d *daemon) started(name string, s server, err error) error {
	if err != nil {
		return fmt.Errorf("cannot serve %s: %w", name, err)
	}
	d.network = append(d.network, s)
	d.log.Info("serving "+name, "address", s.Addr())
	return nil
}

// checkServers refuses servers that could not start. It tries their ports only for
// a new store, which a late failure would leave behind: the last daemon of an old
// one may still have them.
func checkServers(c config.Config, newStore bool) error {
	var addresses []config.Address
	if address := c.MetricsAddress(); address != nil {
		addresses = append(addresses, *address)
	}
	if c.S3 != nil {
		if err := c.S3.Validate(); err != nil {
			return err
		}
		if _, err := tls.LoadX509KeyPair(c.S3.TLSCert, c.S3.TLSKey); c.S3.TLSCert != "" && err != nil {
			return fmt.Errorf("cannot use s3.tls_cert and s3.tls_key: %w", err)
		}
		addresses = append(addresses, c.S3.Address())
	}
	if c.RESP != nil {
		if err := c.RESP.Validate(); err != nil {
			return err
		}
		addresses = append(addresses, c.RESP.Address())
	}
	if !newStore {
		return nil
	}
	for _, address := range addresses {
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }() // held till the end, in case two share a port
	}
	return nil
}
