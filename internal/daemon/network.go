package daemon

import (
	"fmt"

	"github.com/qssfs/qssfs/internal/metrics"
)

// listen starts each server that is configured.
func (d *daemon) listen() (err error) {
	if address := d.Config.MetricsAddress(); address != nil {
		if d.metrics, err = metrics.Listen(address.String(), d.store, d.log); err != nil {
			return fmt.Errorf("cannot serve metrics: %w", err)
		}
		d.network = append(d.network, d.metrics)
		d.log.Info("serving metrics", "address", d.metrics.Addr())
	}
	return nil
}
