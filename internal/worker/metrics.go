package worker

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// metrics are what a worker counts. No label holds text that an agent chose.
type metrics struct {
	requests            *prometheus.CounterVec
	waited, ran, opened *prometheus.HistogramVec
	backstops           prometheus.Counter
}

func newMetrics() metrics {
	seconds := func(name, help, label string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 11)}, []string{label})
	}
	return metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "sandyard_requests_total", Help: "Results that this worker has stored."},
			[]string{"tenant", "operation", "status", "code"}),
		waited:    seconds("sandyard_job_wait_seconds", "From a request's arrival at this worker to its start.", "tenant"),
		ran:       seconds("sandyard_job_duration_seconds", "From a job's start to its end.", "operation"),
		opened:    seconds("sandyard_sandbox_open_seconds", "To make, wake or reach a sandbox.", "profile"),
		backstops: prometheus.NewCounter(prometheus.CounterOpts{Name: "sandyard_backstops_total", Help: "Sandboxes restarted because a job did not end in time."}),
	}
}

func (m metrics) count(t *ticket, result *wire.Result) {
	op, code := "unknown", ""
	if t.request != nil {
		op = string(t.request.Op)
	}
	if result.Error != nil {
		code = string(result.Error.Code)
	}
	m.requests.WithLabelValues(t.place.Tenant, op, string(result.Status), code).Inc()
	if result.Duration > 0 {
		m.ran.WithLabelValues(op).Observe(result.Duration.Duration().Seconds())
	}
}

var (
	descInfo     = prometheus.NewDesc("sandyard_worker_info", "Always 1.", []string{"node", "version", "protocol"}, nil)
	descReady    = prometheus.NewDesc("sandyard_worker_ready", "1 if the worker takes new sessions.", nil, nil)
	descAwake    = prometheus.NewDesc("sandyard_sandboxes_awake", "Sandboxes that are awake on this worker.", nil, nil)
	descSessions = prometheus.NewDesc("sandyard_sessions_owned", "Sessions whose logs this worker reads.", nil, nil)
	descRunning  = prometheus.NewDesc("sandyard_jobs_running", "Jobs that are running on this worker.", []string{"tenant"}, nil)
	descWaiting  = prometheus.NewDesc("sandyard_jobs_waiting", "Jobs that wait on this worker for their turn, a quota or capacity.", []string{"tenant"}, nil)
)

// gauges reads a worker's state at each scrape.
type gauges struct{ *Worker }

func (gauges) Describe(chan<- *prometheus.Desc) {} // unchecked: the tenants are not known yet

func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(descInfo, 1, g.node, g.advert.Version, strconv.Itoa(g.advert.Protocol))
	ready := 0
	if g.unready() == "" {
		ready = 1
	}
	gauge(descReady, ready)
	m := g.member.Load()
	if m == nil {
		return
	}
	load := m.Load()
	gauge(descAwake, load.Awake)
	m.mu.Lock()
	defer m.mu.Unlock()
	gauge(descSessions, len(m.sessions))
	for name := range m.tenants {
		gauge(descRunning, load.Tenants[name].Running, name)
		gauge(descWaiting, load.Tenants[name].Waiting, name)
	}
}

// unready says why the worker takes no new sessions, or "" if it does.
func (w *Worker) unready() string {
	switch m := w.member.Load(); {
	case m == nil:
		return "it has not joined the fleet"
	case m.queue.Draining():
		return "it is draining"
	case !m.queue.Ready():
		return "it cannot renew its lease in NATS"
	}
	return ""
}

// Handler serves /metrics for Prometheus, /healthz for as long as the process
// lives, and /readyz while the worker takes new sessions. It asks for no credentials.
func (w *Worker) Handler() http.Handler {
	registry, m := prometheus.NewRegistry(), w.metrics
	registry.MustRegister(m.requests, m.waited, m.ran, m.opened, m.backstops, gauges{w},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	probe := func(fault func() string) http.HandlerFunc {
		return func(out http.ResponseWriter, _ *http.Request) {
			if why := fault(); why != "" {
				http.Error(out, why, http.StatusServiceUnavailable)
			} else {
				_, _ = out.Write([]byte("ok\n")) // the prober may have gone
			}
		}
	}
	mux.Handle("GET /healthz", probe(func() string { return "" }))
	mux.Handle("GET /readyz", probe(w.unready))
	return mux
}
