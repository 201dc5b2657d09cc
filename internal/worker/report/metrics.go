package report

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Metrics are what a worker counts. No label holds text that an agent chose.
type Metrics struct {
	requests            *prometheus.CounterVec
	waited, ran, opened *prometheus.HistogramVec
	backstops           prometheus.Counter
}

// NewMetrics registers them.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	seconds := func(name, help, label string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 11)}, []string{label})
	}
	m := &Metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "sandyard_requests_total", Help: "Results that this worker has stored."},
			[]string{"tenant", "operation", "status", "code"}),
		waited:    seconds("sandyard_job_wait_seconds", "From a request's arrival at this worker to its start.", "tenant"),
		ran:       seconds("sandyard_job_duration_seconds", "From a job's start to its end.", "operation"),
		opened:    seconds("sandyard_sandbox_open_seconds", "To make, wake or reach a sandbox.", "profile"),
		backstops: prometheus.NewCounter(prometheus.CounterOpts{Name: "sandyard_backstops_total", Help: "Sandboxes restarted because a job did not end in time."}),
	}
	registry.MustRegister(m.requests, m.waited, m.ran, m.opened, m.backstops)
	return m
}

// Waited counts the wait of a request that may run now.
func (m *Metrics) Waited(r *admission.Request) {
	m.waited.WithLabelValues(r.Place.Tenant).Observe(time.Since(r.Arrived).Seconds())
}

// Opened counts the time that a sandbox took to open.
func (m *Metrics) Opened(profile string, took time.Duration) {
	m.opened.WithLabelValues(profile).Observe(took.Seconds())
}

// Backstop counts a job that its sandbox did not end in time.
func (m *Metrics) Backstop() { m.backstops.Inc() }

func (m *Metrics) count(r *admission.Request, result *wire.Result) {
	op, code := "unknown", ""
	if r.Body != nil {
		op = string(r.Body.Op)
	}
	if result.Error != nil {
		code = string(result.Error.Code)
	}
	m.requests.WithLabelValues(r.Place.Tenant, op, string(result.Status), code).Inc()
	if result.Duration > 0 {
		m.ran.WithLabelValues(op).Observe(result.Duration.Duration().Seconds())
	}
}
