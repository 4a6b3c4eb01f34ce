package bench

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// samplesKept bounds memory. Beyond it the latencies are a uniform sample.
const samplesKept = 1 << 18

// A Result covers the measured time.
type Result struct {
	Workload string  `json:"workload"`
	Seconds  float64 `json:"seconds"`
	// Rate counts notifications that were both acknowledged and delivered, per second.
	Rate float64 `json:"per_second"`
	// The latencies run from publishing to delivery.
	Median     float64 `json:"p50_ms"`
	P99        float64 `json:"p99_ms"`
	LongestGap float64 `json:"longest_gap_ms"`
}

type flight struct {
	sent time.Time
	// half is set by the first of acknowledgement and delivery.
	half bool
}

type meter struct {
	from, to time.Time
	landed   func()

	mu           sync.Mutex
	flights      map[uint64]flight
	completed    int
	deliveries   int
	latencies    []time.Duration
	lastDelivery time.Time
	longestGap   time.Duration
}

func newMeter(from time.Time, duration time.Duration, landed func()) *meter {
	return &meter{from: from, to: from.Add(duration), landed: landed, flights: map[uint64]flight{}, lastDelivery: from}
}

func (m *meter) over() bool { return time.Now().After(m.to) }

func (m *meter) within(t time.Time) bool { return !t.Before(m.from) && t.Before(m.to) }

func (m *meter) sent(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flights[id] = flight{sent: time.Now()}
}

func (m *meter) acknowledged(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(id, time.Now())
}

func (m *meter) delivered(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.After(m.from) {
		m.lastDelivery, m.longestGap = now, max(m.longestGap, now.Sub(m.lastDelivery))
	}
	if sent := m.flights[id].sent; m.within(sent) {
		if m.deliveries++; len(m.latencies) < samplesKept {
			m.latencies = append(m.latencies, now.Sub(sent))
		} else if i := rand.IntN(m.deliveries); i < samplesKept { //nolint:gosec // It only picks a sample.
			m.latencies[i] = now.Sub(sent)
		}
	}
	m.advance(id, now)
}

func (m *meter) advance(id uint64, now time.Time) {
	if f := m.flights[id]; !f.half {
		m.flights[id] = flight{f.sent, true}
		return
	}
	delete(m.flights, id)
	if m.within(now) {
		m.completed++
	}
	m.landed()
}

func (m *meter) result(workload string) Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	milliseconds := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	seconds := m.to.Sub(m.from).Seconds()
	result := Result{Workload: workload, Seconds: seconds, Rate: math.Round(float64(m.completed) / seconds), LongestGap: milliseconds(m.longestGap)}
	if n := len(m.latencies); n > 0 {
		slices.Sort(m.latencies)
		result.Median, result.P99 = milliseconds(m.latencies[(n-1)/2]), milliseconds(m.latencies[(n*99+99)/100-1])
	}
	return result
}
