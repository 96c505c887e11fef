package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
)

func TestForecast(t *testing.T) {
	window := left(50, 100, 30*time.Second)
	window.Readings[0].Window = time.Minute
	for name, row := range map[string]struct {
		reply  learn.Reply
		spread bool
		after  time.Duration
		load   learn.Load
		want   time.Duration
	}{
		"within the window":     {window, false, 0, learn.Load{Calls: 25}, 0},
		"spread over it":        {window, true, 0, learn.Load{Calls: 25}, 15 * time.Second},
		"three windows on":      {window, false, 0, learn.Load{Calls: 300}, 150 * time.Second},
		"spread over those":     {window, true, 0, learn.Load{Calls: 300}, 180 * time.Second},
		"after the reset":       {window, false, time.Hour, learn.Load{Calls: 150}, time.Minute},
		"a bucket":              {tokensLeft(29_999, 2*ms), false, ms, costing(60_000), time.Minute},
		"spread over a bucket":  {tokensLeft(29_999, 2*ms), true, ms, costing(60_000), 2 * time.Minute},
		"a pause, and no quota": {toldToWait(time.Minute), false, 0, learn.Load{Calls: 300}, time.Minute},
	} {
		c := callerWith(learn.Config{Spread: row.spread})
		c.get(row.reply)
		c.sleep(row.after)
		assert.InDelta(t, row.want.Seconds(), time.Duration(c.Forecast(c.now, row.load)-c.now).Seconds(), 0.1, name)
	}
}

func TestAForecastGoesByWhatWasLearned(t *testing.T) {
	// A log's reset is then that of its oldest call, and far shorter than its period.
	oneByOne := func(tl *timeline) { tl.workers, tl.trip = 1, 500*ms }
	for name, row := range map[string]struct {
		c    *caller
		want time.Duration
	}{
		"a rate of 10 a second":        {taughtBy(oneEvery(100*ms, 1), 0), 10 * time.Second},
		"a cap of 5 calls of 1 s":      {taughtBy(atMost(5), time.Second), 20 * time.Second},
		"a bucket that no reset tells": {scale(bucket(6, false), 20, 1, secondsUp, 30).with(stating(6)).play().caller, 5 * time.Second},
		"a sliding log":                {scale(slidingLog, 20, 30, secondsUp, 10).with(oneByOne).play().caller, 150 * time.Second},
	} {
		got := time.Duration(row.c.Forecast(row.c.now, learn.Load{Calls: 100}) - row.c.now)
		assert.InEpsilon(t, row.want.Seconds(), got.Seconds(), 0.1, name)
	}
}
