package learn

// arrivalEpoch is the least time after which a call in flight has surely been
// counted. Connecting takes less, even with a lost packet or two.
const arrivalEpoch = 5 * second

// recent is the calls in flight that may not have reached the server yet: those of
// this epoch and the last. The others are overdue. They are slow or hang, and
// later readings include them.
type recent struct {
	epoch      int64
	this, last Load
	overdueAt  int64 // when calls last became overdue
}

func (r *recent) advance(now int64) {
	if now < (r.epoch+1)*arrivalEpoch {
		return
	}
	epoch := now / arrivalEpoch
	if r.last.Calls > 0 {
		r.overdueAt = (r.epoch + 1) * arrivalEpoch
	}
	if r.last, r.this = r.this, (Load{}); epoch > r.epoch+1 {
		if r.last.Calls > 0 {
			r.overdueAt = (r.epoch + 2) * arrivalEpoch
		}
		r.last = Load{}
	}
	r.epoch = epoch
}

// slot returns the sum that a call belongs in, or nil if it is overdue.
func (r *recent) slot(call Ticket) *Load {
	switch start := r.epoch * arrivalEpoch; {
	case call.sent >= start:
		return &r.this
	case call.sent >= start-arrivalEpoch:
		return &r.last
	default:
		return nil
	}
}

func (r *recent) start(call Ticket) {
	r.advance(call.sent)
	if sum := r.slot(call); sum != nil {
		*sum = sum.Plus(call.load)
	}
}

func (r *recent) finish(call Ticket) {
	if sum := r.slot(call); sum != nil {
		*sum = sum.Minus(call.load)
	}
}

// flight is the calls that are out, by whether they have surely been counted.
type flight struct {
	recent, overdue Load
	overdueAt       int64 // when calls last became overdue
	nextEpoch       int64 // when more may
}

func (r *recent) split(now int64, all Load) flight {
	r.advance(now)
	young := r.this.Plus(r.last)
	return flight{young, all.Minus(young), r.overdueAt, (r.epoch + 1) * arrivalEpoch}
}

// hung counts the calls in flight that were counted, if at all, over two periods
// ago. They explain no reading, and would keep any model from being refuted.
func (f flight) hung(now, period int64) int64 {
	if now-f.overdueAt < 2*period {
		return 0
	}
	return f.overdue.Calls
}
