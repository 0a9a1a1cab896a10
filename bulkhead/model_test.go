package bulkhead

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A model runs controllers against workers behind a queue, with events in place
// of goroutines. That makes it cheap enough for shapes that bench/outage leaves
// out, and lets clients' clocks differ. There is no breaker or retry.
type model struct {
	rate           float64 // calls a second
	lostUntil      float64 // three quarters of the workers are gone from 10s until then
	workers        int     // 0 for as many as are needed
	work           func(at float64, r *rand.Rand) float64
	timeout        float64 // 0 for a second
	noDeadline     bool    // the timeout is inside the bulkhead, which cannot see it
	clients        int     // 0 for one
	skew           time.Duration
	seed           uint64
	from, length   float64
	served, wanted int // of the calls that arrive from then on

	now    float64
	random *rand.Rand
	events []event // the next is last
	freeAt []float64
}

type event struct {
	at float64
	do func()
}

type client struct {
	controller
	queue []*float64 // when each waiter arrived
}

func (m *model) at(at float64, do func()) {
	i, _ := slices.BinarySearchFunc(m.events, at, func(e event, at float64) int { return cmp.Compare(at, e.at) })
	m.events = slices.Insert(m.events, i, event{at, do})
}

func (m *model) run() {
	m.random, m.timeout, m.freeAt = rand.New(rand.NewPCG(1+m.seed, 2)), cmp.Or(m.timeout, 1), make([]float64, m.workers)
	clients := make([]client, max(m.clients, 1))
	for i := range clients {
		clients[i].ceiling, clients[i].wallOffset = 1000, seconds(m.random.Float64()*m.skew.Seconds())
	}
	var arrive func()
	arrive = func() {
		m.call(&clients[m.random.IntN(len(clients))])
		if m.now < m.length {
			m.at(m.now+m.random.ExpFloat64()/m.rate, arrive)
		}
	}
	for arrive(); len(m.events) > 0; {
		e := m.events[len(m.events)-1]
		m.now, m.events = e.at, m.events[:len(m.events)-1]
		e.do()
	}
}

func (m *model) call(c *client) {
	arrived := new(m.now)
	if m.now >= m.from {
		m.wanted++
	}
	c.queue = append(c.queue, arrived)
	m.serve(c)
	m.at(m.now+min(1, m.timeout/4), func() {
		if len(c.queue) > 0 && c.queue[0] == arrived {
			c.queue = c.queue[1:]
			c.refuse(seconds(m.now))
			m.serve(c)
		}
	})
}

func (m *model) serve(c *client) {
	for len(c.queue) > 0 && c.hasRoom() {
		i := 0
		if c.newestFirst() {
			i = len(c.queue) - 1
		}
		arrived, t := *c.queue[i], c.admit(seconds(m.now))
		c.queue = slices.Delete(c.queue, i, i+1)
		end, how := m.now+m.work(m.now, m.random), answered
		if m.workers > 0 {
			free := m.freeAt
			if 10 <= m.now && m.now < m.lostUntil {
				free = free[:m.workers/4]
			}
			first := slices.Index(free, slices.Min(free))
			end += max(0, m.freeAt[first]-m.now)
			m.freeAt[first] = end
		}
		if end > arrived+m.timeout {
			end, how = arrived+m.timeout, timedOut
		} else if arrived >= m.from {
			m.served++
		}
		budget := seconds(arrived + m.timeout - m.now)
		if m.noDeadline {
			budget = 0
		}
		m.at(end, func() { c.finish(seconds(m.now), t, how, budget); m.serve(c) })
	}
}

type workFunc = func(at float64, r *rand.Rand) float64

// about is log-normal work whose mean depends on the time.
func about(mean func(at float64) float64) workFunc {
	return func(at float64, r *rand.Rand) float64 { return mean(at) * math.Exp(0.25*r.NormFloat64()-0.25*0.25/2) }
}

// steps is work of 100ms, except that it takes other between from and until.
func steps(from, other, until float64) workFunc {
	return about(func(at float64) float64 {
		if from <= at && at < until {
			return other
		}
		return 0.1
	})
}

var tenth = about(func(float64) float64 { return 0.1 })

// ramp is work of 100ms that from 10s on rises to top, over some seconds.
func ramp(top, over float64) workFunc {
	return about(func(at float64) float64 { return 0.1 + (top-0.1)*min(max(at-10, 0)/over, 1) })
}

func varied(work workFunc) workFunc {
	return func(at float64, r *rand.Rand) float64 { return work(at, r) * r.ExpFloat64() }
}

// mix is calls of 2ms and 200ms. The share of slow ones changes at 10s.
func mix(before, after float64) workFunc {
	return func(at float64, r *rand.Rand) float64 {
		if share := r.Float64(); at < 10 && share < before || at >= 10 && share < after {
			return 2 * tenth(at, r)
		}
		return tenth(at, r) / 50
	}
}

func withPolls(share float64) workFunc {
	return func(at float64, r *rand.Rand) float64 {
		if r.Float64() < share {
			return 5 + 20*r.Float64()
		}
		return tenth(at, r)
	}
}

func withDeadShards(share float64) workFunc {
	return func(at float64, r *rand.Rand) float64 {
		if r.Float64() < share {
			return hung
		}
		return tenth(at, r)
	}
}

const hung = 1000

func TestModelledTraffic(t *testing.T) {
	for _, tc := range []struct {
		name     string
		m        model
		capacity float64 // a second; 0 if every call could be served
		least    float64 // percent
	}{
		{"ten clients whose clocks agree within 100ms", model{rate: 1500, workers: 50, work: tenth, clients: 10, skew: 100 * ms, from: 10, length: 58}, 500, 93},
		{"ten clients whose clocks differ by up to 8s", model{rate: 1500, workers: 50, work: tenth, clients: 10, skew: 8 * sec, from: 10, length: 90}, 500, 65},
		{"forty clients", model{rate: 1500, workers: 50, work: tenth, clients: 40, from: 10, length: 42}, 500, 90},
		{"a fifth too much load", model{rate: 600, workers: 50, work: tenth, length: 40}, 500, 92},
		{"work takes three times as long, in an overload", model{rate: 1500, workers: 50, work: steps(15, 0.3, 99), timeout: 2, from: 15, length: 35}, 50 / 0.3, 80},
		{"answers take 70% of the timeout, in an overload", model{rate: 150, workers: 40, work: func(_ float64, r *rand.Rand) float64 { return 0.65 + r.Float64()/10 }, from: 10, length: 100}, 40 / 0.7, 75},
		{"capacity falls to a quarter, and work varies widely", model{rate: 400, workers: 48, work: varied(tenth), lostUntil: 34, from: 10, length: 34}, 120, 90},
		{"three times the load, with no deadline", model{rate: 600, workers: 20, work: tenth, noDeadline: true, from: 10, length: 26}, 200, 93},
		{"three calls in five hang on dead shards", model{rate: 200, work: withDeadShards(0.6), length: 20}, 80, 93},
		{"from 2s after a hang", model{rate: 1000, work: steps(10, hung, 20), from: 22, length: 55}, 0, 100},
		{"from 2s after a hang at the start", model{rate: 1000, work: steps(0, hung, 10), from: 12, length: 30}, 0, 100},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := &tc.m
			m.run()
			got := 100 * float64(m.served) / cmp.Or(tc.capacity*(m.length-m.from), float64(m.wanted))
			t.Logf("served %.1f%% of what could be", got)
			if got < tc.least {
				t.Errorf("want at least %v%%", tc.least)
			}
		})
	}
}

// A false alarm depends on chance, so one seed shows little.
func TestModelledHealthyTrafficLosesNoCall(t *testing.T) {
	for name, shape := range map[string]model{
		"latency rises 5× over 1s":   {rate: 400, work: ramp(0.5, 1), timeout: 2, length: 15},
		"latency rises 5× over 5s":   {rate: 400, work: ramp(0.5, 5), timeout: 2, length: 20},
		"latency rises 4× over 10s":  {rate: 400, work: ramp(0.4, 10), timeout: 2, length: 25},
		"latency rises 10× over 5s":  {rate: 200, work: ramp(1, 5), timeout: 5, length: 25},
		"latency rises 50× at once":  {rate: 100, work: steps(10, 5, 99), timeout: 30, length: 30},
		"varied latency rises 5×":    {rate: 400, work: varied(ramp(0.5, 2)), timeout: 30, length: 18},
		"slow calls become the most": {rate: 400, work: mix(0.1, 0.9), length: 15},
		"slow calls join quick ones": {rate: 400, work: mix(0, 0.5), length: 15},
		"a tenth are long polls":     {rate: 200, work: withPolls(0.1), timeout: 30, length: 40},
	} {
		t.Run(name, func(t *testing.T) {
			for shape.seed = range uint64(10) {
				m := shape
				m.noDeadline = m.seed%2 == 1
				if m.run(); m.served < m.wanted {
					t.Errorf("seed %d: served %d of %d", m.seed, m.served, m.wanted)
				}
			}
		})
	}
}
