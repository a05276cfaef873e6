package daemon

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/serve/telemetry"
)

// observers returns what watches calls and RPCs. What nobody can read is not collected.
func (d *Daemon) observers() (observers []interceptor.Observer, middleware []server.Middleware) {
	tracer, err := telemetry.NewTracer(d.life, d.log)
	if err != nil {
		d.log.Warn("tracing is off", "error", err) // The variables may be meant for the agent.
	}
	if tracer != nil {
		observers = append(observers, tracer.Observe)
		d.onClose(tracer.Close)
	}
	if d.URL == "" {
		return observers, nil
	}
	metrics := telemetry.NewMetrics(d.catalog, d.Store.Journal, func() int { return d.chain.Sessions.Len() })
	d.mux.Handle("GET /metrics", d.Tokens.Require(server.Agent, metrics.Handler()))
	d.mux.Handle("GET /debug/pprof/", d.Tokens.Require(server.Operator, http.HandlerFunc(pprof.Index)))
	d.mux.Handle("GET /debug/pprof/profile", d.Tokens.Require(server.Operator, http.HandlerFunc(pprof.Profile)))
	d.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if !d.server.Serving(r.Context()) {
			http.Error(w, "NOT_SERVING", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "SERVING")
	})
	return append(observers, metrics.Observe), []server.Middleware{metrics.Middleware()}
}
