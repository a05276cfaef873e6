// Package telemetry watches the chain and the RPCs, for Prometheus and for OpenTelemetry. It changes
// nothing of what it watches.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxLabels bounds the tools of each kind that are counted under their own names. Each kind has a bound of its
// own, so that agents cannot crowd out the operator's tools. WASM tools have none, since a model can name them.
var maxLabels = map[tool.SourceKind]int{tool.Builtin: 100, tool.MCP: 500, tool.API: 500, tool.Hosted: 200}

// Metrics has no label whose values a model or a session id can add to.
type Metrics struct {
	registry         *prometheus.Registry
	journal          *journal.Journal
	rpcs             *grpcprom.ServerMetrics
	calls, repairs   *prometheus.CounterVec
	shadows          *prometheus.CounterVec
	retries, replays prometheus.Counter
	seconds          *prometheus.HistogramVec
	open             prometheus.Gauge

	mu    sync.Mutex
	named map[tool.SourceKind]map[string]bool
}

// NewMetrics makes a registry of its own. sessions counts the sessions in memory.
func NewMetrics(c *catalog.Catalog, j *journal.Journal, sessions func() int) *Metrics {
	m := &Metrics{journal: j, registry: prometheus.NewRegistry(), rpcs: grpcprom.NewServerMetrics(), named: map[tool.SourceKind]map[string]bool{}}
	m.registry.MustRegister(m.rpcs, upstreams{c}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(prometheus.WrapRegistererWithPrefix("toolsidecar_", m.registry))
	m.calls = add.NewCounterVec(prometheus.CounterOpts{Name: "calls_total", Help: "Calls that have ended, without replays."}, []string{"tool", "status", "category"})
	m.repairs = add.NewCounterVec(prometheus.CounterOpts{Name: "repairs_total", Help: "Repairs to names and arguments."}, []string{"kind"})
	m.shadows = add.NewCounterVec(prometheus.CounterOpts{Name: "shadow_decisions_total", Help: "What rules, quotas and flow in shadow mode would have decided."}, []string{"name", "decision"})
	m.retries = add.NewCounter(prometheus.CounterOpts{Name: "retries_total", Help: "Attempts after a call's first."})
	m.replays = add.NewCounter(prometheus.CounterOpts{Name: "replays_total", Help: "Calls that were answered from their idempotency key."})
	m.open = add.NewGauge(prometheus.GaugeOpts{Name: "open_calls", Help: "Calls that run or wait."})
	m.seconds = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "call_duration_seconds", Help: "The time until a call's result, waits included.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
	}, []string{"tool"})
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "sessions", Help: "Sessions that have state in memory."}, func() float64 { return float64(sessions()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "unresolved_calls", Help: "Calls whose outcome is unknown and has not been settled."}, func() float64 {
		n, err := j.CountUnresolved(context.Background())
		if err != nil {
			return math.NaN()
		}
		return float64(n)
	})
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	serve := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The calls that a crash left open end in the store, and pass no observer.
		for status, n := range m.journal.TakeRecovered() {
			cause := map[tool.Status]tool.Category{tool.OutcomeUnknown: tool.Unavailable, tool.Skipped: tool.Cancelled}[status]
			m.calls.WithLabelValues("(recovered)", word(status), word(cause)).Add(float64(n))
		}
		serve.ServeHTTP(w, r)
	})
}

// Middleware counts RPCs.
func (m *Metrics) Middleware() server.Middleware {
	return server.Middleware{Unary: m.rpcs.UnaryServerInterceptor(), Stream: m.rpcs.StreamServerInterceptor()}
}

// Observe is the interceptor.Observer that counts calls.
func (m *Metrics) Observe(ctx context.Context) (context.Context, func(journal.Record, *tool.Spec)) {
	m.open.Inc()
	return ctx, m.count
}

func (m *Metrics) count(record journal.Record, spec *tool.Spec) {
	m.open.Dec()
	r := record.Value().GetResult()
	if r.GetReplayed() {
		m.replays.Inc()
		return
	}
	name := m.label(spec)
	m.calls.WithLabelValues(name, word(r.GetStatus()), category(r)).Inc()
	m.seconds.WithLabelValues(name).Observe(r.GetDuration().AsDuration().Seconds())
	m.retries.Add(float64(max(r.GetAttempts()-1, 0)))
	for _, shadow := range record.Value().GetShadowDecisions() {
		m.shadows.WithLabelValues(shadow.GetName(), shadow.GetDecision()).Inc()
	}
	for _, repair := range r.GetRepairs() {
		m.repairs.WithLabelValues(repair.GetKind()).Inc()
	}
}

// label names a tool while its kind has room, and otherwise its source.
func (m *Metrics) label(spec *tool.Spec) string {
	if spec == nil {
		return "(unresolved)"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.named[spec.Kind] == nil {
		m.named[spec.Kind] = map[string]bool{}
	}
	named := m.named[spec.Kind]
	if len(named) < maxLabels[spec.Kind] {
		named[spec.Name] = true
	}
	if named[spec.Name] {
		return spec.Name
	}
	return "(" + spec.Source + ")"
}

func word(enum fmt.Stringer) string {
	name := strings.TrimPrefix(strings.TrimPrefix(enum.String(), "CALL_STATUS_"), "ERROR_CATEGORY_")
	return strings.ToLower(name)
}

func category(r *pb.ToolResult) string {
	if r.GetError() == nil {
		return ""
	}
	return word(cmp.Or(r.GetError().GetCategory(), tool.ExecutionError))
}

// upstreams reads the state of the MCP servers when it is asked.
type upstreams struct{ catalog *catalog.Catalog }

var upstreamUp = prometheus.NewDesc("toolsidecar_upstream_up", "1 while an MCP server is up.", []string{"source"}, nil)

func (upstreams) Describe(out chan<- *prometheus.Desc) { out <- upstreamUp }

func (u upstreams) Collect(out chan<- prometheus.Metric) {
	sources, _ := u.catalog.Sources()
	for _, s := range sources {
		if s.IsService() {
			out <- prometheus.MustNewConstMetric(upstreamUp, prometheus.GaugeValue, map[bool]float64{true: 1}[s.State == tool.Up], s.Name())
		}
	}
}
