package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/firewall/text"
)

const (
	requestTimeout = 10 * time.Second
	scrapeTimeout  = 20 * time.Second
	// Each scrape reads the switch, so only a few may run at once.
	scrapesAtOnce = 3
)

// serveMetrics answers at a TCP address until ctx ends.
func serveMetrics(ctx context.Context, address string, config firewall.Config, daemon *Daemon, from Source) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	readCounters := func(ctx context.Context) (*report.Counters, error) {
		return readCounters(ctx, config, daemon.InForce())
	}
	server := newServer(&collector{daemon.Status, readCounters, from})
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	return nil
}

// newServer has a deadline for every way in which a client can stall.
func newServer(c *collector) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: scrapesAtOnce, ErrorHandling: promhttp.ContinueOnError,
	}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		status := c.status()
		if status.Healthy {
			fmt.Fprintln(w, "ok")
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		for _, problem := range status.Problems {
			fmt.Fprintln(w, text.Escape(problem))
		}
	})
	return &http.Server{Handler: routes, ReadTimeout: requestTimeout, WriteTimeout: 2 * scrapeTimeout, IdleTimeout: 2 * time.Minute}
}

func readCounters(ctx context.Context, config firewall.Config, inForce *state.Record) (*report.Counters, error) {
	if inForce == nil {
		return nil, state.ErrNoPolicy
	}
	host, err := firewall.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	return host.Counters(ctx, inForce.Policy, "")
}
