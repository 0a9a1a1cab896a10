package resiliencehttp

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// recentHosts remembers the latest answers of hosts, in a fixed space. Hosts
// that share a slot displace each other. One that is forgotten counts as silent
// and as possibly HTTP/2, which can cost a dial but never a second write.
type recentHosts [64]hostSlot

type hostSlot struct {
	mu      sync.Mutex
	host    uint64 // the hash of the host that last changed the slot
	changes uint64
	http1   bool

	closeOwed atomic.Uint64 // the hash of a host whose next request is to have Close
}

var hostSeed = maphash.MakeSeed()

// A hostRecord is one host's view of its slot.
type hostRecord struct {
	slot *hostSlot
	hash uint64
}

func (r *recentHosts) of(host string) hostRecord {
	hash := maphash.String(hostSeed, host)
	return hostRecord{&r[hash%uint64(len(r))], hash}
}

// answers returns a count that grows with each of the host's answers.
func (h hostRecord) answers() uint64 {
	h.slot.mu.Lock()
	defer h.slot.mu.Unlock()
	return h.slot.changes
}

func (h hostRecord) answered(http1 bool) {
	h.slot.mu.Lock()
	defer h.slot.mu.Unlock()
	h.change(http1)
}

func (h hostRecord) change(http1 bool) {
	h.slot.host, h.slot.http1 = h.hash, http1
	h.slot.changes++
}

// claimSilence reports whether the host has not answered since answers returned
// before. Of the attempts that waited through one silence, only the first is told.
func (h hostRecord) claimSilence(before uint64) bool {
	h.slot.mu.Lock()
	defer h.slot.mu.Unlock()
	if h.slot.host == h.hash && h.slot.changes != before {
		return false
	}
	h.change(false)
	return true
}

func (h hostRecord) speaksHTTP1() bool {
	h.slot.mu.Lock()
	defer h.slot.mu.Unlock()
	return h.slot.host == h.hash && h.slot.http1
}

func (h hostRecord) oweClose()           { h.slot.closeOwed.Store(h.hash) }
func (h hostRecord) takeOwedClose() bool { return h.slot.closeOwed.CompareAndSwap(h.hash, 0) }
