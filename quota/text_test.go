package quota_test

import (
	"encoding/json"
	"flag"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/quota"
)

const day = 24 * time.Hour

// canonical pairs limits with exactly what String gives.
var canonical = map[string]quota.Limit{
	"5000/h":                      quota.SlidingLog(5000, time.Hour),
	"10/1m30s":                    quota.SlidingLog(10, 90*time.Second),
	"10/1h30m":                    quota.SlidingLog(10, 90*time.Minute),
	"10/10m":                      quota.SlidingLog(10, 10*time.Minute),
	"10/36h":                      quota.SlidingLog(10, 36*time.Hour),
	"10/7d":                       quota.SlidingLog(10, 7*day),
	"1/ms":                        quota.SlidingLog(1, time.Millisecond),
	"1/1.001s":                    quota.SlidingLog(1, 1001*time.Millisecond),
	"10/s burst 20":               quota.TokenBucket(10, time.Second, 20),
	"9/d sliding-counter":         quota.SlidingCounter(9, day),
	"search: 30/m fixed per-call": quota.FixedWindow(30, time.Minute).Named("search").PerCall(),
	"10 concurrent until-close":   quota.Concurrency(10).UntilClose(),
	"Read API: unlimited":         quota.Unlimited().Named("Read API"),
	`"a:\n": 1/s until-reply`:     quota.SlidingLog(1, time.Second).Named("a:\n").UntilReply(),
	"5/s keep 7% soft 0.7%":       quota.SlidingLog(5, time.Second).KeepForHigh(0.07).Soft(0.007),
	"5/s soft 0.3333333333333333": quota.SlidingLog(5, time.Second).Soft(1.0 / 3),
}

func TestCanonicalText(t *testing.T) {
	for text, limit := range canonical {
		assert.Equal(t, text, limit.String())
		got, err := quota.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, limit, got)
	}
}

// typed pairs what people write with its canonical text.
var typed = map[string]string{
	"5,000 / hour":               "5000/h",
	"5 000/h":                    "5000/h",
	"1_000_000/hr":               "1000000/h",
	"010/s":                      "10/s",
	"100 per second":             "100/s",
	"\t100\u00a0PER  Second\r\n": "100/s",
	"100 per-second":             "100/s",
	"10 requests per 2 minutes":  "10/2m per-call",
	"10req/sec":                  "10/s per-call",
	"10r/s":                      "10/s per-call",
	"10 API calls an hour":       "10/h per-call",
	"3 times a day":              "3/d",
	"1 every 1.5 secs":           "1/1.5s",
	"9 in 1 hour 30 mins":        "9/1h30m",
	"9/1d12h":                    "9/36h",
	"9 per 1,500 ms":             "9/1.5s",
	"9/2 weeks":                  "9/14d",
	"9/5US":                      "9/5µs",
	"100 daily":                  "100/d",
	"1k/day":                     "1000/d",
	"1.1K/M":                     "1100/m",
	"2M tokens/min":              "2000000/m",
	"1.5 million per day":        "1500000/d",
	"60 rpm":                     "60/m per-call",
	"60 rpm per-call":            "60/m per-call",
	"5QPS":                       "5/s per-call",
	"30k TPM":                    "30000/m",
	"0.5/s":                      "1/2s",
	".125/s":                     "1/8s",
	"2.5/s":                      "2/800ms",
	"0.3/s":                      "1/3.333333334s",
	"1,000.5/1000.5s":            "1000/16m40s",
	"10/s, Burst=1k":             "10/s burst 1000",
	"10/s burst: 20":             "10/s burst 20",
	"10/s per call fixed window": "10/s fixed per-call",
	"10/s sliding log":           "10/s",
	"10/s counter":               "10/s sliding-counter",
	"10/s soft 80 % keep .2":     "10/s keep 20% soft 80%",
	"4 concurrent requests":      "4 concurrent",
	"UNLIMITED":                  "unlimited",
	"Core :1/s":                  "Core: 1/s",
	`"core" : 1/s`:               "core: 1/s",
}

func TestParseLimitTakesWhatPeopleType(t *testing.T) {
	for text, want := range typed {
		got, err := quota.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, want, got.String(), text)
	}
}

// refused pairs bad text with the cause that its error must name.
var refused = map[string]string{
	"":                               "missing a positive count",
	"fast":                           `want a positive count, as in 100/s, found "fast"`,
	"-5/s":                           "positive count",
	"NaN/s":                          "positive count",
	"0/s":                            "count 0",
	"100":                            "missing a period",
	"1e3/s":                          `found "e3/s"`,
	"10 MB/s":                        `found "mb/s"`,
	"10 m/s":                         `found "m/s"`,
	"10/":                            "missing a positive period",
	"10/60":                          "with a unit",
	"10/-1s":                         "positive period",
	"10/0s":                          "period 0s",
	"10/1m30":                        `found "30"`,
	"10/m 5s":                        `found "5s"`,
	"10/fortnight":                   `unknown unit of time "fortnight"`,
	"10/month":                       "such as 30d",
	"10/4000d":                       "at most 10 years",
	"10/999999999d":                  "at most 10 years",
	"1,5/s":                          "ambiguous",
	"0,500/s":                        "ambiguous",
	"5.000/h":                        "write 5000, or 5.0000",
	"1.000.000/h":                    "ambiguous",
	"10/1,5s":                        "ambiguous",
	"1000000000000001/s":             "10^15",
	"99999999999999999999/s":         "10^15",
	"1.5 concurrent":                 "whole number",
	"10/s burst":                     "missing a positive count after burst",
	"10/s burst 0":                   "burst 0",
	"10/s burst 2.5":                 "whole number",
	"10/s burst 2 fixed":             "the algorithm is given twice",
	"10/s soft 1% soft 2%":           "soft is given twice",
	"10 concurrent burst 2":          "burst needs a limit with a period",
	"10/s until-close":               "needs a concurrency limit",
	"10/s keep 20":                   "below 1",
	"10/s keep":                      "missing a share",
	"10/s soft 1.2.3":                "not a share",
	"10/s, 100/m":                    "want an option",
	`"core: 10/s`:                    "closing quote",
	strings.Repeat("9", 5000) + "/s": "longer than 256 bytes",
}

func TestParseLimitNamesTheCause(t *testing.T) {
	for text, cause := range refused {
		limit, err := quota.ParseLimit(text)
		require.ErrorContains(t, err, cause, text)
		assert.Less(t, len(err.Error()), 300)
		assert.Zero(t, limit)
	}
}

func randomLimit(rng *rand.Rand) quota.Limit {
	count := func() int { return 1 + rng.IntN(1<<rng.IntN(31)) }
	share := func() float64 {
		return []float64{0, float64(rng.IntN(1000)) / 1000, rng.Float64(), math.Pow(rng.Float64(), 200)}[rng.IntN(4)]
	}
	unit := []time.Duration{1, time.Microsecond, time.Millisecond, time.Second, time.Minute, time.Hour, day}[rng.IntN(7)]
	per := unit * (1 + time.Duration(rng.Int64N(min(int64(1)<<rng.IntN(60), int64(3660*day/unit)))))
	limit := []quota.Limit{
		quota.TokenBucket(count(), per, count()), quota.FixedWindow(count(), per), quota.SlidingLog(count(), per),
		quota.SlidingCounter(count(), per), quota.Concurrency(count()), quota.Unlimited(),
	}[rng.IntN(6)].KeepForHigh(share()).Soft(share())

	for _, modify := range []func(quota.Limit) quota.Limit{quota.Limit.PerCall, quota.Limit.UntilReply, quota.Limit.UntilClose} {
		if changed := modify(limit); rng.IntN(2) == 0 && changed.Validate() == nil {
			limit = changed
		}
	}
	pieces := []string{"a", "Z", "é", "7", " ", ":", `"`, `\`, "\n", "\xff", "/", "-", "unlimited", "\u00a0"}
	var name strings.Builder
	for range rng.IntN(5) {
		name.WriteString(pieces[rng.IntN(len(pieces))])
	}
	return limit.Named(name.String())
}

func TestEveryValidLimitRoundTrips(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		limit := randomLimit(rng)
		got, err := quota.ParseLimit(limit.String())
		require.NoError(t, err)
		require.Equal(t, limit, got)
	}
}

func FuzzParseLimit(f *testing.F) {
	for text := range canonical {
		f.Add(text)
	}
	for _, table := range []map[string]string{typed, refused} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := quota.ParseLimit(text)
		if err != nil {
			require.Zero(t, limit)
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.NoError(t, limit.Validate())
		again, err := quota.ParseLimit(limit.String())
		require.NoError(t, err)
		require.Equal(t, limit, again)
	})
}

func TestLimitAsFlag(t *testing.T) {
	initial := quota.SlidingLog(5, time.Second)
	definitions := map[string]func(*flag.FlagSet, *quota.Limit){
		"Var":     func(fs *flag.FlagSet, l *quota.Limit) { *l = initial; fs.Var(l, "limit", "") },
		"TextVar": func(fs *flag.FlagSet, l *quota.Limit) { fs.TextVar(l, "limit", initial, "") },
	}
	for name, define := range definitions {
		t.Run(name, func(t *testing.T) {
			var limit quota.Limit
			fs := flag.NewFlagSet("", flag.ContinueOnError)
			fs.SetOutput(io.Discard)
			define(fs, &limit)
			assert.Equal(t, "5/s", fs.Lookup("limit").DefValue)

			require.ErrorContains(t, fs.Parse([]string{"-limit", "7"}), "missing a period")
			assert.Equal(t, initial, limit)

			require.NoError(t, fs.Parse([]string{"-limit", "60 rpm burst 2"}))
			assert.Equal(t, quota.TokenBucket(60, time.Minute, 2).PerCall(), limit)
		})
	}
}

func TestLimitInConfiguration(t *testing.T) {
	type config struct {
		Limit    quota.Limit   `json:"limit,omitzero" yaml:"limit,omitempty"`
		Optional quota.Limit   `json:"optional,omitzero" yaml:"optional,omitempty"`
		Unset    quota.Limit   `json:"unset" yaml:"unset"`
		More     []quota.Limit `json:"more" yaml:"more"`
	}
	formats := map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{"JSON": {json.Marshal, json.Unmarshal}, "YAML": {yaml.Marshal, yaml.Unmarshal}}

	want := config{Limit: quota.SlidingLog(5000, time.Hour)}
	for _, limit := range canonical {
		want.More = append(want.More, limit)
	}
	for name, format := range formats {
		t.Run(name, func(t *testing.T) {
			data, err := format.marshal(want)
			require.NoError(t, err)
			assert.Contains(t, string(data), "5000/h")
			assert.NotContains(t, string(data), "optional")
			var got config
			require.NoError(t, format.unmarshal(data, &got))
			assert.Equal(t, want, got)

			require.ErrorContains(t, format.unmarshal([]byte(`{"limit": "5/eon"}`), &got), `unknown unit of time "eon"`)
			require.Error(t, format.unmarshal([]byte(`{"limit": 5}`), &got))
			_, err = format.marshal(config{Limit: quota.Concurrency(0)})
			require.ErrorContains(t, err, "count 0")
		})
	}
}
