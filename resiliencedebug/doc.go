// Package resiliencedebug serves a page for the on-call engineer: which
// dependency is in trouble, since when, and what the policies are doing about it.
//
// Make one [Handler], pass each pipeline through [Handler.Add], and mount the
// handler at any path. The page refreshes itself and loads nothing from elsewhere.
//
//	Request            Answer
//	GET                the page
//	GET ?format=json   the same data as JSON
//	GET ?q=text        only the pipelines and keys whose names contain the text
//	POST               a control, if [WithControls] is given
//
// # Health
//
// Health is judged on the last 30s, or on 5 minutes if there were no calls in
// those, and never on calls from before a recovery. Open streams count as served.
// A pipeline is failing if half its calls fail or are rejected, or its circuit is
// open and no probe has succeeded. It is degraded if 1% are (at least 3, or else a
// tenth), if there is a retry for every 10 calls, or if most callers leave. A key
// or endpoint that is failing degrades its pipeline, and fails it if all are.
//
// A policy of your own shows its settings and state if it is a
// [resilience.Describer] or a [resilience.GaugeReporter].
//
// # Security
//
// The page has no authentication of its own. Whoever can reach it reads your
// pipelines' names, keys and settings, and with [WithControls] can cut off a
// dependency. Serve it on a private port or behind your own authentication.
//
// Errors are shown by type and never by message, since messages can hold
// secrets. Keys are shown as in logs, so a key's LogValue method hides it. The
// one message that is shown says why a settings file was refused.
//
// # Limits
//
// A Handler has room for 1,000 pipelines. For each it keeps five minutes of
// counts, the latest 5 events of each of 32 names, and the time at which trouble
// began for 10,000 keys. It lists the 20 worst keys or endpoints of a pipeline,
// and a search finds the others. Text is cut at 200 characters.
//
// Nothing runs in the background. Policies are read when the page is, and no
// lock is held while it is written, so a slow reader holds up no call.
package resiliencedebug
