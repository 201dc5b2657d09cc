package worker

import (
	"context"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

var (
	descInfo     = prometheus.NewDesc("sandyard_worker_info", "Always 1.", []string{"node", "version", "protocol"}, nil)
	descReady    = prometheus.NewDesc("sandyard_worker_ready", "1 if the worker takes new sessions.", nil, nil)
	descAwake    = prometheus.NewDesc("sandyard_sandboxes_awake", "Sandboxes that are awake on this worker.", nil, nil)
	descSessions = prometheus.NewDesc("sandyard_sessions_owned", "Sessions whose logs this worker reads.", nil, nil)
	descRunning  = prometheus.NewDesc("sandyard_jobs_running", "Jobs that are running on this worker.", []string{"tenant"}, nil)
	descWaiting  = prometheus.NewDesc("sandyard_jobs_waiting", "Jobs that wait on this worker for their turn, a quota or capacity. One worker adds those whose node is down.", []string{"tenant"}, nil)
)

// probes shows a worker's present state over HTTP. It is the prometheus.Collector of the gauges.
type probes struct{ worker *Worker }

func (probes) Describe(chan<- *prometheus.Desc) {} // unchecked: the tenants are not known yet

func (p probes) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	advert := p.worker.advert
	gauge(descInfo, 1, advert.Node, advert.Version, strconv.Itoa(advert.Protocol))
	ready := 0
	if p.whyNotReady() == "" {
		ready = 1
	}
	gauge(descReady, ready)
	m := p.worker.member.Load()
	if m == nil {
		return
	}
	gauge(descAwake, m.Load().Awake)
	gauge(descSessions, len(m.served()))
	unserved := m.node.Unserved(context.Background())
	for name, jobs := range m.tenantLoads() {
		gauge(descRunning, jobs.Running, name)
		gauge(descWaiting, jobs.Waiting+unserved[name], name)
	}
}

// whyNotReady returns "" if the worker takes new sessions.
func (p probes) whyNotReady() string {
	switch m := p.worker.member.Load(); {
	case m == nil:
		return "it has not joined the fleet"
	case m.node.Members.Draining(), p.worker.leaving.Load():
		return "it is draining"
	case !m.node.Lease.Ready():
		return "it cannot renew its lease in NATS"
	}
	if _, full := p.worker.space.Spare(p.worker.options.StateDir); full != "" {
		return "the disk of " + full + " is full"
	}
	return ""
}

func (p probes) handler() http.Handler {
	probe := func(fault func() string) http.HandlerFunc {
		return func(out http.ResponseWriter, _ *http.Request) {
			if why := fault(); why != "" {
				http.Error(out, why, http.StatusServiceUnavailable)
			} else {
				_, _ = out.Write([]byte("ok\n")) // the prober may have gone
			}
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.worker.registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() string { return "" }))
	mux.Handle("GET /readyz", probe(p.whyNotReady))
	return mux
}
