package resiliencefleet

import (
	"context"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// The fleet's own events go to [WithLogger] and [WithObserver]. If only one quota
// is out of reach, as when a Cluster loses a shard, they go to the pipelines that
// list its limiter.
const (
	// EventStoreLost reports that the store stopped answering, or never has. Its
	// error matches [ErrStore], and its attribute is members, by which each quota
	// is now divided.
	EventStoreLost = "fleet.store_lost"
	// EventStoreRegained reports that it answers again.
	EventStoreRegained = "fleet.store_regained"
)

// EventResetFailed reports that [Breaker.Reset] reached only this process. It
// goes to the pipelines that list the breaker.
const EventResetFailed = "fleet.reset_failed"

// EventDataLost reports that keys have gone from the store before their time,
// usually because it evicts them. Its attribute lost is "force" if an operator's
// force has to be made again, and otherwise "quota" or "members". Those two are
// reported at most once a minute. It goes to [WithLogger] and [WithObserver].
const EventDataLost = "fleet.data_lost"

// A loss is the attribute of EventDataLost.
type loss string

const lostForce, lostQuota, lostMembers loss = "force", "quota", "members"

func (f *Fleet) warnOfLoss(what loss) {
	poll, due := f.polls.Load(), f.warnAt.Load()
	if what == lostForce || poll >= due && f.warnAt.CompareAndSwap(due, poll+int64(time.Minute/pollEvery)) {
		f.events.announcer.Announce(resilience.Event{
			Name: EventDataLost, Level: slog.LevelWarn, Attrs: []slog.Attr{slog.String("lost", string(what))},
			Message: "the fleet's store lost data: it evicts keys (set maxmemory-policy to noeviction), or was flushed, restarted or failed over",
		})
	}
}

// A herald is the one policy of a pipeline that is never called, through which
// the fleet's events are logged and observed like any other.
type herald struct {
	announcer resilience.Announcer
	pipeline  *resilience.Pipeline // kept, so that it goes on listening
}

func (h *herald) Announcer() *resilience.Announcer { return &h.announcer }

func (*herald) Run(ctx context.Context, next resilience.Next) resilience.Result { return next.Run(ctx) }

// contactEvent is for a store that was lost with err, or regained if that is nil.
func contactEvent(err error, members int) resilience.Event {
	if err == nil {
		return resilience.Event{Name: EventStoreRegained, Level: slog.LevelInfo, Message: "the fleet's store is back"}
	}
	return resilience.Event{
		Name: EventStoreLost, Level: slog.LevelWarn, Message: "the fleet's store is unavailable", Err: err,
		Attrs: []slog.Attr{slog.Int("members", members)},
	}
}
