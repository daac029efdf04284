package daemon

import (
	"fmt"
	"io"
	"net"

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
