package schedule

// Some requests do not wait for the session's turn, yet all take effect in the order of the log:
//
//   - Each request waits for those before it that set the sandbox's lifetime or a credential.
//   - One that is out of turn lets those before it go first, until one of them is running or waits for capacity. One that sets a credential does not.
//   - One that is meant for the sandbox after a destroy waits for that destroy.

// An obstacle is an earlier request that must not be passed. Beside its end, the two events are reasons to look again.
type obstacle struct {
	entry      *Entry
	one, other <-chan struct{}
}

// obstacleTo applies the last two rules to a request that is out of turn. open is in the order of the log.
func obstacleTo(e *Entry, open []*Entry, hasSandbox bool) obstacle {
	var next []*Entry // those out of turn that have yet to start, and the one whose turn it is
	var first, last, destroy *Entry
	for _, other := range open {
		order := other.Traits.Order
		switch {
		case other.Request.Seq >= e.Request.Seq, order == WithTarget, order.Concurrent() && other.Started.IsSet():
		case !order.TakesTurn():
			next = append(next, other)
		default:
			if first == nil {
				first = other
			}
			if other.Traits.Destroys {
				destroy = other
			}
			last = other
		}
	}
	switch {
	case e.Traits.SetsCredential && !e.Traits.AwaitsDestroy:
		return obstacle{}
	case e.Traits.SetsCredential, destroy != nil && (e.Traits.Sandbox == FirstSandbox || last != destroy):
		return obstacle{entry: destroy}
	}
	if first != nil && (first.Traits.Sandbox != NoSandbox || first.Traits.Destroys || first.Traits.SetsFiles) {
		next = append(next, first)
	}
	for _, other := range next {
		passable := other.HeldUp
		if e.Traits.PassesStart && !other.Traits.Destroys {
			passable = other.Checked
		}
		switch {
		case other.Started.IsSet():
		case !passable.IsSet():
			return obstacle{other, other.Started.Done(), passable.Done()}
		case !hasSandbox: // it is to make one
			return obstacle{entry: other, one: other.Started.Done()}
		}
	}
	return obstacle{}
}
