package resilience

// A callState is what one policy keeps for one call. A call has a list of them.
type callState struct {
	owner, value any
	older        *callState
}

// CallState returns the state that owner, usually a policy, keeps for the call
// that next belongs to. It starts as the zero S and is the same for all of the
// call's attempts, so a policy inside a retry can remember what it tried. Hedged
// attempts use it concurrently.
func CallState[S, O any](next Next, owner *O) *S {
	for {
		newest := next.call.states.Load()
		for s := newest; s != nil; s = s.older {
			if value, ok := s.value.(*S); ok && s.owner == any(owner) {
				return value
			}
		}
		both := new(struct {
			state callState
			value S
		})
		both.state = callState{owner, &both.value, newest}
		if next.call.states.CompareAndSwap(newest, &both.state) {
			return &both.value
		}
	}
}
