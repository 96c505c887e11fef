package quota_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/meter"
	"github.com/throttle/throttle/quota"
)

func TestConstructors(t *testing.T) {
	const s = time.Second
	for limit, want := range map[quota.Limit]meter.Rule{
		quota.TokenBucket(5, s, 7):                         {Algorithm: meter.TokenBucket, Count: 5, Period: s, Burst: 7},
		quota.FixedWindow(5, s).PerCall():                  {Algorithm: meter.FixedWindow, Count: 5, Period: s, PerCall: true},
		quota.SlidingLog(1, 3660*day).UntilReply():         {Algorithm: meter.SlidingLog, Count: 1, Period: 3660 * day, UntilReply: true},
		quota.SlidingCounter(5, 1).Soft(1):                 {Algorithm: meter.SlidingCounter, Count: 5, Period: 1, Soft: 1},
		quota.Concurrency(5).UntilClose().KeepForHigh(0.2): {Algorithm: meter.Concurrency, Count: 5, UntilClose: true, Kept: 0.2},
		quota.Unlimited().Named("core"):                    {Algorithm: meter.Unlimited, Name: "core"},
	} {
		require.NoError(t, limit.Validate())
		assert.Equal(t, want, meter.Sealed(limit).Rule())
		assert.Equal(t, want.Name, limit.Name())
	}
}

func TestValidateNamesLimitAndCause(t *testing.T) {
	valid := quota.SlidingLog(5, time.Second)
	for want, limit := range map[string]quota.Limit{
		`"unset": the zero Limit`:                {},
		`"core: unset": the zero Limit`:          quota.Limit{}.Named("core"),
		`"0/s": count 0`:                         quota.SlidingLog(0, time.Second),
		`"-1 concurrent": count -1`:              quota.Concurrency(-1),
		`"5/0s fixed": period 0s`:                quota.FixedWindow(5, 0),
		`"5/-1m sliding-counter": period`:        quota.SlidingCounter(5, -time.Minute),
		`"5/3661d": period`:                      quota.SlidingLog(5, 3661*day),
		`"5/s burst 0": burst 0`:                 quota.TokenBucket(5, time.Second, 0),
		`"5/s keep 100%": share 1`:               valid.KeepForHigh(1),
		`"5/s keep NaN": share NaN`:              valid.KeepForHigh(math.NaN()),
		`"5/s soft -10%": soft threshold`:        valid.Soft(-0.1),
		`"5/s soft 110%": soft threshold`:        valid.Soft(1.1),
		`"5/s until-close": UntilClose`:          valid.UntilClose(),
		`"5 concurrent until-reply": UntilReply`: quota.Concurrency(5).UntilReply(),
	} {
		require.ErrorContains(t, limit.Validate(), "invalid limit "+want)
	}
}
