package resiliencefleet

import (
	"context"
	"embed"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// commandTimeout is how long anyone waits for a command, and so the most that
	// a frozen store adds to a call.
	commandTimeout = 250 * time.Millisecond
	// connectTimeout is the deadline that the client sees. A new connection takes
	// several round trips. If it were closed when the wait for its first command
	// ended, a distant store would never be reached.
	connectTimeout = 3 * time.Second
)

//go:embed lua
var sources embed.FS

var (
	heartbeatScript = script("heartbeat")
	readScript      = script("read")
	changeScript    = script("change")
	takeScript      = script("take")
	pauseScript     = script("pause")
	glanceScript    = redis.NewScript("return redis.call('HMGET', KEYS[1], 'version', 'members')")
)

func script(name string) *redis.Script {
	common, _ := sources.ReadFile("lua/common.lua")
	body, _ := sources.ReadFile("lua/" + name + ".lua")
	return redis.NewScript(string(common) + string(body))
}

// A store sends a fleet's commands.
type store struct {
	client  redis.UniversalClient
	keys    namespace
	workers workers
	failed  func() // called after each command that fails
}

func (s *store) init(client redis.UniversalClient, name string) {
	s.client, s.keys, s.failed = client, namespace(escape(name)), func() {}
	switch client := client.(type) {
	case *redis.Client:
		// So that a command that was given up on frees its connection too.
		s.client = client.WithTimeout(commandTimeout)
	case *redis.ClusterClient:
		// A dead primary sends no redirection, so the client would not look for
		// its successor for a minute.
		var last atomic.Int64 // at most once a second
		s.failed = func() {
			if second := time.Now().Unix(); last.Swap(second) != second {
				client.ReloadState(context.Background())
			}
		}
	}
}

// workers are goroutines that Close waits for.
type workers struct {
	mu      sync.RWMutex
	stopped bool
	running sync.WaitGroup
}

// start runs fn on a goroutine, unless stop has been called.
func (w *workers) start(fn func()) bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.stopped {
		w.running.Go(fn)
	}
	return !w.stopped
}

func (w *workers) stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.running.Wait()
}

// send waits for command for at most commandTimeout, and then cancels it, so that
// the client does not try it again. It takes a goroutine because go-redis does not
// watch for cancellation while it reads from its socket.
func (s *store) send(ctx context.Context, command func(context.Context) ([]string, error)) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	timer := time.NewTimer(commandTimeout)
	defer timer.Stop()
	type answer struct {
		words []string
		err   error
	}
	answers := make(chan answer, 1)
	if !s.workers.start(func() { words, err := command(bounded); answers <- answer{words, err} }) {
		return nil, errClosed
	}
	var a answer
	select {
	case a = <-answers:
	case <-timer.C:
		a.err = context.DeadlineExceeded
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if a.err == nil {
		return a.words, nil
	}
	s.failed()
	return nil, storeError(a.err)
}

func (s *store) run(ctx context.Context, script *redis.Script, keys []string, args ...any) ([]string, error) {
	return s.send(ctx, func(ctx context.Context) ([]string, error) {
		return script.Run(ctx, s.client, keys, args...).StringSlice()
	})
}

// runTimed runs a script whose answer ends with the store's time.
func (s *store) runTimed(ctx context.Context, script *redis.Script, keys []string, args ...any) ([]string, reading, error) {
	words, err := s.run(ctx, script, keys, args...)
	if err != nil {
		return nil, reading{}, err
	}
	if last := len(words) - 1; last >= 0 {
		if ms, err := strconv.ParseUint(words[last], 10, 53); err == nil {
			return words[:last], reading{int64(ms), time.Now()}, nil
		}
	}
	return nil, reading{}, errGarbled
}

// heartbeat takes the action "stay" or "leave".
func (s *store) heartbeat(ctx context.Context, member, action string) error {
	_, err := s.run(ctx, heartbeatScript, []string{s.keys.board(), s.keys.members()}, member, action)
	return err
}

// glance returns the board's version and its count of members.
func (s *store) glance(ctx context.Context) (version string, members int, err error) {
	words, err := s.send(ctx, func(ctx context.Context) ([]string, error) {
		var values []any
		var err error
		if single, ok := s.client.(*redis.Client); ok {
			values, err = single.HMGet(ctx, s.keys.board(), "version", "members").Result()
		} else { // a Cluster's client may send a read to a replica, but never a script
			values, err = glanceScript.Run(ctx, s.client, []string{s.keys.board()}).Slice()
		}
		words := make([]string, 2)
		for i := range min(len(values), len(words)) {
			words[i], _ = values[i].(string)
		}
		return words, err
	})
	if err != nil {
		return "", 0, err
	}
	count, err := strconv.ParseUint(words[1], 10, 20)
	if err != nil {
		count = 0
	}
	return words[0], int(count), nil
}

// read returns the board's entries by field, those that have expired included.
func (s *store) read(ctx context.Context) (map[string]entry, error) {
	words, now, err := s.runTimed(ctx, readScript, []string{s.keys.board()})
	entries := make(map[string]entry)
	for ; len(words) >= 2; words = words[2:] {
		entries[words[0]] = parseEntry(words[1], now)
	}
	return entries, err
}

// An action is what a change asks of lua/change.lua.
type action string

const (
	actVote        action = "vote"
	actClaim       action = "claim"
	actFail        action = "fail"
	actSucceed     action = "succeed"
	actDispute     action = "dispute"
	actPause       action = "pause"
	actReset       action = "reset"
	actForceOpen          = action(stateForcedOpen)
	actForceClosed        = action(stateForcedClosed)
)

// A change is a request to alter one entry.
type change struct {
	action action
	who    string        // the voter or the prober
	epoch  string        // of the entry that it answers
	span   time.Duration // of the wait, lease, force or pause
}

func (c change) field(name string) string {
	if c.action == actPause {
		return pauseField + name
	}
	return circuitField + name
}

// change returns the entry as it stands afterwards, changed or not.
func (s *store) change(ctx context.Context, name string, c change, members int) (entry, error) {
	words, now, err := s.runTimed(ctx, changeScript, []string{s.keys.board(), s.keys.votes(name)},
		c.field(name), string(c.action), c.who, c.epoch, millis(c.span), members)
	if err != nil || len(words) == 0 {
		return entry{}, err
	}
	return parseEntry(words[0], now), nil
}

func (s *store) pause(ctx context.Context, name string, d time.Duration) error {
	_, err := s.run(ctx, pauseScript, []string{s.keys.rate(name)}, millis(d))
	return err
}

// An order asks a quota for tokens. With no need it only settles what is owed.
type order struct {
	quota
	fair          float64 // the most to grant on credit
	need, waiting float64 // for the first call in line, and for all of them
	extra         float64 // for calls to come
	patience      time.Duration
	unspent       float64 // from the last grant, which this one replaces
	repaid        float64 // what the member granted itself while the store was down
	settled       float64 // what calls used beyond their weights; negative for a refund
	ifLost        float64 // the level to start from if the store has no key for the quota
}

// A grant answers an order. With no tokens it is a refusal.
type grant struct {
	tokens, level float64
	wait, paused  time.Duration
	newKey        bool // the store had no key for the quota
}

// take goes on when the fleet is closed, since it may carry a last settlement.
func (s *store) take(name string, o order) (grant, error) {
	var args []any
	for _, n := range []float64{
		o.rate, o.burst, o.spare, o.fair, o.need, o.waiting, o.extra,
		min(o.patience, longest).Seconds(), o.unspent, o.repaid + o.settled, o.ifLost,
	} {
		args = append(args, strconv.FormatFloat(n, 'e', 16, 64))
	}
	words, err := s.run(context.Background(), takeScript, []string{s.keys.rate(name)}, args...)
	if err != nil {
		return grant{}, err
	}
	var n [5]float64
	if len(words) < len(n) {
		return grant{}, errGarbled
	}
	for i := range n {
		if n[i], err = strconv.ParseFloat(words[i], 64); err != nil || math.IsNaN(n[i]) {
			return grant{}, errGarbled
		}
	}
	return grant{tokens: n[0], wait: seconds(n[1]), level: n[2], paused: min(seconds(n[3]), longest), newKey: n[4] == 1}, nil
}

// millis rounds d up.
func millis(d time.Duration) int64 {
	return (min(max(d, 0), longest) + time.Millisecond - 1).Milliseconds()
}

// seconds converts s to a duration, rounding up and without overflow.
func seconds(s float64) time.Duration {
	if ns := math.Ceil(s * 1e9); ns < math.MaxInt64 {
		return time.Duration(max(ns, 0))
	}
	return math.MaxInt64
}
