// Package metrics serves a daemon's figures to Prometheus.
package metrics

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/qssfs/qssfs/internal/store"
)

// A Server answers GET /metrics.
type Server struct {
	listener net.Listener
	http     *http.Server
	latency  *prometheus.HistogramVec
	failures *prometheus.CounterVec
}

// Listen starts a server. Close it before the store.
func Listen(address string, st *store.Store, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	labels := []string{"frontend", "op"}
	s := &Server{
		listener: listener,
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "qssfs_operation_seconds", Help: "Operations, and the time they took.",
			Buckets: prometheus.ExponentialBuckets(10e-6, 4, 11),
		}, labels),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "qssfs_operation_failures_total", Help: "Operations that were answered with an error.",
		}, labels),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.latency, s.failures, storeCollector{st},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	s.http = &http.Server{Handler: mux, ErrorLog: errorLog, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "error", err)
		}
	}()
	return s, nil
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops the server.
func (s *Server) Close() error { return s.http.Close() }

// Observer returns what a front end calls after each operation. It is nil for a
// nil Server, so that nothing is timed.
func (s *Server) Observer(frontend string) func(op string, took time.Duration, failed bool) {
	if s == nil {
		return nil
	}
	return func(op string, took time.Duration, failed bool) {
		s.latency.WithLabelValues(frontend, op).Observe(took.Seconds())
		if failed {
			s.failures.WithLabelValues(frontend, op).Inc()
		}
	}
}
