// Package daemon is the life of a serving process: it refuses a bad request,
// opens the store, starts the front ends, and takes it all down in order.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/fusefs"
	"github.com/qssfs/qssfs/internal/control"
	"github.com/qssfs/qssfs/internal/metrics"
	"github.com/qssfs/qssfs/internal/store"
)

// Options says what to serve, and how.
type Options struct {
	Store      string
	Mountpoint string // empty to serve only the network
	Mount      fusefs.MountOptions
	Config     config.Config
	// NoCreate refuses a missing or empty directory, which is what a store looks
	// like when its disk is not mounted.
	NoCreate bool
	// LogFile takes the log once the daemon is ready. Without it the log stays
	// on standard error, or in the background goes to a default file.
	LogFile string
	Parent  *Parent // nil in the foreground

	noLog error // why the default log file cannot be used
}

type daemon struct {
	Options
	logTo   logWriter
	log     *slog.Logger
	store   *store.Store
	metrics *metrics.Server // nil when off
	network []io.Closer
	mount   *mount // nil without a mountpoint
	control *control.Server
}

// Run serves until ctx ends or the mount is unmounted, and closes the store.
func Run(ctx context.Context, o Options) error {
	// Neither a repeated signal nor a closed log pipe may cut the close short.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	if err := o.preflight(); err != nil {
		return err
	}
	d := &daemon{Options: o}
	d.log = slog.New(slog.NewTextHandler(&d.logTo, nil)).With("store", o.Store)
	if err := d.open(ctx); err != nil {
		return err
	}
	if os.Getenv("GOMAXPROCS") == "" {
		// A goroutine keeps its place while it polls for requests or waits briefly for the disk.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
	keepMemoryLow(d.store, int64(o.Config.Store.CacheSize))
	err := d.start()
	if err == nil {
		err = d.announce()
	}
	if err != nil {
		return errors.Join(err, d.stop())
	}

	var unmounted <-chan struct{}
	if d.mount != nil {
		unmounted = d.mount.served
	}
	select {
	case <-ctx.Done():
	case <-unmounted:
	}
	if d.Parent == nil { // or else the socket is that of whoever ran the command
		_ = notifySystemd("STOPPING=1") // it sees us exit in any case
	}
	if err := d.stop(); err != nil {
		d.log.Error("the store did not close cleanly", "error", err)
		return ErrReported
	}
	return nil
}

func (d *daemon) open(ctx context.Context) error {
	opt := store.Options{Config: d.Config.Store, Create: !d.NoCreate, ReadOnly: d.Mount.ReadOnly(), Log: d.log}
	rival, err := control.Reach(ctx, control.Target{Store: d.Store}, func() (err error) {
		d.store, err = store.Open(d.Store, opt)
		return err
	})
	if rival != nil {
		rival.Close()
		return alreadyServed(d.Store, rival.Greeting)
	}
	if store.IsAbsent(err) {
		return fmt.Errorf(`%w; mount its disk, or create it with "qssfs init"`, err)
	}
	return err
}

// start has the socket listening before the mount answers its first request, so
// whoever finds the mount usable can reach the daemon.
func (d *daemon) start() (err error) {
	if err := d.listen(); err != nil {
		return err
	}
	self := control.Daemon{Store: d.store, Dir: d.Store, Unmounted: func() bool { return false }}
	if d.Mountpoint != "" {
		if d.mount, err = attach(d.Store, d.Mountpoint, d.Mount, d.log); err != nil {
			return err
		}
		self.Mount, self.Unmounted = d.mount.Mount, d.mount.unmounted
	}
	if d.control, err = control.Listen(self); err != nil || d.mount == nil {
		return err
	}
	return d.mount.serve(d.store, d.metrics.Observer("fuse"))
}

// announce tells whoever started us that we are ready.
func (d *daemon) announce() error {
	if d.Config.Exposed {
		d.log.Warn("every user can read the keys or passwords in the configuration; give it mode 0600", "file", d.Config.File)
	}
	if d.noLog != nil {
		d.log.Warn("there will be no log; give it a place with --log", "error", d.noLog)
	}
	if d.LogFile != "" {
		if err := d.logTo.moveTo(d.LogFile); err != nil {
			return err
		}
	}
	if d.Parent != nil {
		return d.Parent.release()
	}
	return notifySystemd("READY=1")
}

// stop takes down whatever has started. The socket outlives the store, to make
// the next mount wait and to tell "qssfs umount" how the close went.
func (d *daemon) stop() error {
	var errs []error
	if d.control != nil {
		d.control.Drain()
	}
	for _, server := range d.network {
		errs = append(errs, server.Close())
	}
	if d.mount != nil {
		errs = append(errs, d.mount.stop())
	}
	err := errors.Join(append(errs, d.store.Close())...)
	if d.control != nil {
		d.control.Close(err)
	}
	return err
}
