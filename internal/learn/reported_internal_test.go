package learn

import (
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/quota"
)

// plentyLeft returns a function that makes one call on a quota that is far from spent.
func plentyLeft(config Config) (*reported, func()) {
	l, load := &reported{config: &config}, Load{Calls: 1, Cost: 1}
	reply := Reply{Outcome: Accepted, Readings: []quota.Reading{{Limit: 1e15, Remaining: 1e15, Reset: time.Hour, Window: quota.Unknown}}}
	now, seq := int64(time.Hour), uint64(0)
	return l, func() {
		now, seq = now+1000, seq+2
		l.check(now, load, Load{}, true)
		call := Ticket{sent: now, seq: seq, load: load}
		l.start(&call, now, load)
		reply.Readings[0].Remaining--
		l.observe(now+500, call, seq+1, &reply, Load{})
	}
}

func TestAQuotaWithPlentyLeftIsCheap(t *testing.T) {
	l, call := plentyLeft(Config{})
	call()
	assert.LessOrEqual(t, unsafe.Sizeof(*l.trackers[0]), uintptr(416))
	assert.Nil(t, l.trackers[0].refill)
	assert.Zero(t, cap(l.trackers[0].lows))
	assert.Zero(t, testing.AllocsPerRun(1000, call))
	assert.Nil(t, l.trackers[0].models)
}

func TestWhichQuotasHaveModels(t *testing.T) {
	slowReply := func(l *reported, seq uint64, outcome Outcome, r quota.Reading) *tracker {
		call := Ticket{sent: int64(seq) * tenSeconds, seq: 2 * seq, load: Load{Calls: 1, Cost: 1}}
		l.start(&call, call.sent, call.load)
		l.observe(call.sent+5*second, call, call.seq+1, &Reply{Outcome: outcome, Readings: []quota.Reading{r}}, Load{})
		return l.trackers[0]
	}
	low := quota.Reading{Limit: 10, Remaining: 1, Reset: 9 * time.Second, Window: quota.Unknown}
	costs, steady := low, low
	costs.Unit, steady.Refill = quota.UnitCost, quota.RefillSteadily
	assert.Nil(t, slowReply(&reported{config: &Config{}}, 1, Accepted, costs).models, "the models count calls")

	daily := steady
	daily.Reset = 24 * time.Hour
	l := &reported{config: &Config{}}
	assert.NotNil(t, slowReply(l, 1, Accepted, low).models)
	assert.Nil(t, slowReply(l, 2, Accepted, daily).models, "a bucket needs none while replies are quick beside its period")

	l = &reported{config: &Config{}}
	assert.Empty(t, slowReply(l, 1, Accepted, steady).models.periodic, "or else only the ledger")
	assert.Equal(t, 1, slowReply(l, 2, Throttled, steady).models.ledger.caution, "which a refusal makes more cautious")

	first := l.trackers[0].models
	for seq := range uint64(1000) {
		slowReply(l, seq+3, Accepted, steady)
	}
	assert.Same(t, first, l.trackers[0].models, "they last while the quota keeps running low")
}

func TestOnlyASecondRefusalInARowSetsALeastPause(t *testing.T) {
	assert.Less(t, (&tracker{misses: 1}).leastPause(), milli)
	assert.Equal(t, firstPause, (&tracker{misses: 2}).leastPause())
}

func TestWhatIsKeptOfRepliesIsBounded(t *testing.T) {
	l, calls, readings := &reported{config: &Config{}}, newLedger(span{}, 0, 0), lows{}
	for i := range uint64(1000) {
		l.tracker(&quota.Reading{Name: strconv.FormatUint(i, 10)})
		calls.start(Ticket{seq: i + 1}, 10)
		readings.lowest(low{seq: i + 1, remaining: float64(i)}, 0, false)
	}
	assert.Len(t, l.trackers, maxTrackers)
	assert.Len(t, readings, maxLows)
	assert.Len(t, calls.entries, maxEntries)
	assert.EqualValues(t, 1000, calls.inFlightBy(farAhead), "merged entries keep their calls")
}

func BenchmarkPlentyLeft(b *testing.B) {
	_, call := plentyLeft(Config{})
	for b.Loop() {
		call()
	}
}
