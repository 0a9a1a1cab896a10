package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A screen keeps a status line below whatever is written to it. If it is not a
// terminal, each status is a plain line.
type screen struct {
	out      io.Writer
	terminal bool

	mu     sync.Mutex
	status string
}

const eraseLine = "\r\x1b[K"

func (s *screen) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.terminal {
		return s.out.Write(line)
	}
	_, err := fmt.Fprintf(s.out, "%s%s%s", eraseLine, line, s.status)
	return len(line), err
}

func (s *screen) show(status string, last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.terminal {
		status = eraseLine + status
	}
	if s.status = status; last || !s.terminal {
		s.status, status = "", status+"\n"
	}
	fmt.Fprint(s.out, status)
}

// The rate is taken over this long, so that it shows an outage but not each pause.
const rateWindow = 3 * time.Second

type progress struct {
	total        int
	done, failed atomic.Int64
	stop         chan struct{}
	drawing      sync.WaitGroup
}

// showProgress redraws on a timer, because no item finishes during an outage.
func showProgress(s *screen, total int) *progress {
	p := &progress{total: total, stop: make(chan struct{})}
	every := 2 * time.Second
	if s.terminal {
		every = 200 * time.Millisecond
	}
	p.drawing.Go(func() {
		type sample struct {
			at   time.Time
			done int64
		}
		began := time.Now()
		samples := []sample{{began, 0}}
		for ticks := time.Tick(every); ; {
			select {
			case now := <-ticks:
				for len(samples) > 1 && now.Sub(samples[0].at) > rateWindow {
					samples = samples[1:]
				}
				done, oldest := p.done.Load(), samples[0]
				samples = append(samples, sample{now, done})
				rate := float64(done-oldest.done) / now.Sub(oldest.at).Seconds()
				s.show(fmt.Sprintf("%s, %.0f/s, %s", p.counts(), rate, timeLeft(int64(total)-done, rate)), false)
			case <-p.stop:
				s.show(fmt.Sprintf("%s, in %v", p.counts(), time.Since(began).Round(time.Second)), true)
				return
			}
		}
	})
	return p
}

func (p *progress) count(err error) {
	if p.done.Add(1); err != nil {
		p.failed.Add(1)
	}
}

func (p *progress) finish() {
	close(p.stop)
	p.drawing.Wait()
}

func (p *progress) counts() string {
	return fmt.Sprintf("%d of %d done, %d failed", p.done.Load(), p.total, p.failed.Load())
}

func timeLeft(items int64, rate float64) string {
	if rate == 0 {
		return "waiting"
	}
	return (time.Duration(float64(items)/rate) * time.Second).String() + " left"
}
