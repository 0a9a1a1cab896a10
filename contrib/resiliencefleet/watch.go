package resiliencefleet

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// pollEvery is how soon news reaches a member, and sets the load on the store.
	pollEvery = 250 * time.Millisecond
	// A membership lasts 10s, so two heartbeats in a row may be lost.
	heartbeatEvery = 3 * time.Second

	// While the store is failing, the whole fleet polls it about once in
	// fleetTryEvery, but each member at least once in maxBackoff.
	fleetTryEvery = 10 * time.Millisecond
	maxBackoff    = 5 * time.Second // well within the life of a membership
)

// A contact is whether polls are being answered, and since when. The zero
// contact is that of a fleet whose first poll has not ended.
type contact struct {
	err   error
	since time.Time
}

// A watcher is what one poll leaves for the next.
type watcher struct {
	version string
	beatAt  time.Time
	// The most members seen between heartbeats, for the last ten that were
	// answered. An outage does not age them, so a store that restarts empty does
	// not make each member think that it is alone.
	counts [11]int

	backoff time.Duration // zero unless the last poll failed
	skip    int           // ticks until the next try
}

// backOff spaces out the polls after one that failed. A poll that times out costs
// its connection, and a large fleet's reconnecting could keep a slow store down.
// A small fleet keeps its pace, since until all its members are back it can
// exceed a quota.
func (w *watcher) backOff(members int) {
	most := min(time.Duration(min(members, 1e6))*fleetTryEvery, maxBackoff)
	w.backoff = max(min(2*w.backoff, most), pollEvery)
	wait := w.backoff/2 + rand.N(w.backoff/2)
	w.skip = int(wait / pollEvery)
}

// watch polls the store until Close.
func (f *Fleet) watch() {
	var w watcher
	ready := sync.OnceFunc(func() { close(f.ready) })
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		began, err := time.Now(), f.contact.Load().err
		if w.skip > 0 { // the rest still runs, so that holds lapse on time
			w.skip--
		} else if err = f.poll(&w); err != nil {
			w.backOff(f.size())
		}
		if f.ctx.Err() != nil {
			return
		}
		f.polls.Add(1)
		f.noteContact(err, began)
		f.steer()
		if err == nil {
			w.backoff = 0
			ready()
			f.ring() // for what could not be delivered before
		}
		select {
		case <-ticker.C:
		case <-f.ctx.Done():
			return
		}
	}
}

func (f *Fleet) poll(w *watcher) error {
	due := time.Since(w.beatAt) >= heartbeatEvery
	if due || f.contact.Load().err != nil { // the store may have restarted empty
		if err := f.store.heartbeat(f.ctx, f.id, "stay"); err != nil {
			return err
		}
	}
	if due {
		w.beatAt = time.Now()
		copy(w.counts[1:], w.counts[:])
		w.counts[0] = 0
	}
	unread := f.board.beginPoll()
	version, members, err := f.store.glance(f.ctx)
	if err != nil {
		return err
	}
	if members == 0 { // though this one has sent its heartbeat
		f.warnOfLoss(lostMembers)
	}
	w.counts[0] = max(w.counts[0], members)
	f.members.Store(int64(max(f.expected, slices.Max(w.counts[:]))))
	var entries map[string]entry
	if version != w.version || unread {
		if entries, err = f.store.read(f.ctx); err != nil {
			return err
		}
	}
	if w.version = version; f.board.endPoll(entries, version) {
		f.warnOfLoss(lostForce)
	}
	return nil
}

func (f *Fleet) noteContact(err error, began time.Time) {
	switch last := f.contact.Load(); {
	case err != nil && last.err != nil:
		f.contact.Store(&contact{err, last.since})
	case err != nil:
		f.contact.Store(&contact{err, began})
		f.events.announcer.Announce(contactEvent(err, f.size()))
	case last.err != nil:
		f.contact.Store(&contact{since: time.Now()})
		f.events.announcer.Announce(contactEvent(nil, f.size()))
	case last.since.IsZero():
		f.contact.Store(&contact{since: began})
	}
}

// steer has the policies that the board concerns act on it.
func (f *Fleet) steer() {
	for _, b := range f.engaged.list() {
		b.follow()
	}
	for _, field := range f.board.fields() {
		if name, ok := strings.CutPrefix(field, circuitField); ok {
			for _, b := range f.breakers.named(name) {
				if b.currentRole() == independent { // the rest are engaged
					b.follow()
				}
			}
		} else if name, ok := strings.CutPrefix(field, pauseField); ok {
			for _, l := range f.limiters.named(name) {
				l.follow()
			}
		}
	}
}

// A poster has news for the store that no call should wait for.
type poster interface {
	// post sends the latest news, if it is still true.
	post() error
}

func (f *Fleet) enqueue(p poster) {
	if f.ctx.Err() == nil {
		f.outbox.put(p, true)
		f.ring()
	}
}

func (f *Fleet) ring() {
	select {
	case f.mail <- struct{}{}:
	default:
	}
}

// deliver empties the outbox until Close. What fails stays for the next round.
func (f *Fleet) deliver() {
	for {
		select {
		case <-f.mail:
		case <-f.ctx.Done():
			return
		}
		for _, p := range f.outbox.list() {
			if f.ctx.Err() != nil || f.contact.Load().err != nil {
				break
			}
			if f.outbox.put(p, false); p.post() != nil {
				f.outbox.put(p, true)
			}
		}
	}
}
