package serve

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/state"
)

// metrics are labelled only with fixed names, never with a client's text.
type metrics struct {
	requests, rejections, deferrals, ends *prometheus.CounterVec
	published, vouched, sentBytes         prometheus.Counter
	evictions                             prometheus.Counter
	latency                               prometheus.Histogram
}

func newMetrics(s *Service) *metrics {
	const prefix = "tocsin_broker_"
	factory := promauto.With(s.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	labelled := func(name, help, label string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
	}
	gauge := func(name, help string, value func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("waiting_requests", "Requests that this broker has admitted and that have no certified record yet.", s.waiting.count)
	gauge("readers", "Subscriptions that are attached to this broker.", s.accounts.readerCount)
	gauge("durable_subscriptions", "Entries in the subscription table.", func() int { return s.Machine.State().DurableCount() })
	gauge("intake_bytes", "What the calls and messages of all clients are charged.", func() int { return int(s.intake.Held()) })
	return &metrics{
		requests:   labelled("requests_total", "Certified requests, by verdict: accepted, or the name of the refusal.", "verdict"),
		rejections: labelled("rejections_total", "Requests that this broker rejected.", "reason"),
		deferrals:  labelled("deferrals_total", "Requests that this broker did not take.", "reason"),
		ends:       labelled("subscription_ends_total", "Subscriptions that reached their last output.", "reason"),
		published:  counter("notifications_total", "Certified notifications that were given an offset."),
		vouched:    counter("vouched_outputs_total", "Outputs that this broker vouched for, as a source or a witness."),
		sentBytes:  counter("sent_output_bytes_total", "Bytes of outputs that this broker sent as a source."),
		evictions:  counter("closed_connections_total", "Connections that this broker closed because they held too much memory."),
		latency: factory.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "request_seconds", Help: "Time from admitting a request to its certificate.", Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
		}),
	}
}

func (m *metrics) countRecord(entry *consensus.Entry) {
	m.requests.WithLabelValues(cmp.Or(entry.Record.Outcome.GetRefusal(), "accepted")).Inc()
	_, count := state.Notifications(entry)
	m.published.Add(float64(count))
}
