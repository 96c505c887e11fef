package soak

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

// A scenario is a server, its one bad spell, and the program that calls it.
type scenario struct {
	api
	latency time.Duration // of one trip
	skew    time.Duration // of the server's clock, all the time
	spell   spell

	workers int
	think   time.Duration // a worker's rest after a success
	store   bool
}

// An api is a server in good health.
type api struct {
	provider providers.Provider
	about    string
	persona  fakeserver.Persona
	options  []fakeserver.Option
	rewrite  func(*http.Response) // the habits that the persona lacks; may be nil

	rate      float64       // calls a second that it admits
	sustained float64       // if not 0, the lower rate that a client which obeys it can keep up
	period    time.Duration // in which a spent quota comes back
	generic   bool          // the provider knows nothing about it
	absolute  bool          // its resets are instants, so that they depend on Date
	rounding  time.Duration // by which its Retry-After may exceed an exact wait in the same reply

	method, url, body string                                  // url has a %d for the call's number
	tight             func() (tight, normal fakeserver.Limit) // nil if its limit cannot change
	tightInterval     time.Duration                           // between calls under the tight limit
	spent             func(h http.Header, wait time.Duration) // makes a reply say that nothing is left; may be nil
}

type dice struct{ *rand.Rand }

// scaled draws small values as often as large ones, measured by ratio.
func (d dice) scaled(lo, hi float64) float64 { return lo * math.Pow(hi/lo, d.Float64()) }

func (d dice) span(lo, hi time.Duration) time.Duration {
	return time.Duration(d.scaled(float64(lo), float64(hi))).Round(time.Millisecond)
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func drawScenario(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 1))}
	s := scenario{latency: d.span(5*time.Millisecond, time.Second), workers: int(d.scaled(1, 60))}
	s.api = pick(d, limited, limited, limited, limited, unlimited, capped, preset, preset)(d, s.latency)
	if d.oneIn(4) {
		s.skew = pick[time.Duration](d, -1, 1) * d.span(time.Second, time.Hour)
	}
	// Where the limit is low, half of the programs call as fast as they are let.
	if s.rate > maxRate || d.oneIn(2) {
		demand := min(s.rate, maxRate) * d.scaled(0.3, 2)
		s.think = time.Duration(float64(s.workers) / demand * float64(time.Second)).Round(time.Millisecond)
	}
	s.spell = drawSpell(d, s.api)
	s.store = min(s.rate, s.demand()) < 1 && d.oneIn(4) // a store is slow to simulate
	return s
}

// maxRate, in calls a second, keeps a simulated quarter of an hour quick.
const maxRate = 8

// demand is the calls a second that the program would make if nothing held it.
func (s scenario) demand() float64 { return float64(s.workers) / (s.think + 2*s.latency).Seconds() }

// possible is the calls a second that the program would get from a perfect client.
func (s scenario) possible() float64 { return min(cmp.Or(s.sustained, s.rate), s.demand()) }

func (s scenario) String() string {
	return fmt.Sprintf("server: %s; %v a trip; clock off by %v\nspell: %s, from %v for %v\nprogram: %d workers that rest %v; store: %t",
		s.about, s.latency, s.skew, s.spell.about, s.spell.from, s.spell.length, s.workers, s.think, s.store)
}

func (a api) request(ctx context.Context, call int64) *http.Request {
	return newCall(ctx, a.method, fmt.Sprintf(a.url, call), a.body)
}

func newCall(ctx context.Context, method, url, body string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		panic(err) // the URLs are fixed
	}
	req.Header.Set("Authorization", "Bearer sk_live_soak")
	return req
}

func genericAPI(dialect fakeserver.Dialect, limit fakeserver.Limit) api {
	return api{
		provider: providers.Generic(), generic: true, about: fmt.Sprintf("%v, dialect %s", limit, dialect),
		persona: fakeserver.Generic{Dialect: dialect, Limits: []fakeserver.Limit{limit}},
		method:  http.MethodGet, url: "https://api.invalid/v1/items/%d", period: time.Second,
	}
}

// The kinds of algorithm that serve less than their limit says.
const counterKind, oneDeepKind = 3, 5

var algorithms = [...]func(n int, per time.Duration) fakeserver.Limit{
	fakeserver.FixedWindow, fakeserver.AnchoredWindow, fakeserver.SlidingLog,
	counterKind: fakeserver.SlidingCounter,
	func(n int, per time.Duration) fakeserver.Limit { return fakeserver.TokenBucket(n, per, n) },
	oneDeepKind: func(n int, per time.Duration) fakeserver.Limit { return fakeserver.TokenBucket(n, per, 1) },
}

func limited(d dice, latency time.Duration) api {
	period := max(time.Second, d.span(time.Second/2, 15*time.Minute).Round(time.Second))
	n := min(500, max(2, int(d.scaled(0.1, maxRate)*period.Seconds())))
	kind := d.IntN(len(algorithms))
	algorithm := algorithms[kind]
	dialect := pick(d, fakeserver.XRateLimit, fakeserver.XRateLimitEpoch, fakeserver.XRateLimitEpoch, fakeserver.IETF6, fakeserver.IETF7,
		fakeserver.IETF8, fakeserver.IETF12, fakeserver.FullAgain, fakeserver.RetryAfterOnly, fakeserver.Silent, fakeserver.Silent)

	a := genericAPI(dialect, algorithm(n, period))
	a.rate, a.period, a.absolute = float64(n)/period.Seconds(), period, dialect == fakeserver.XRateLimitEpoch
	wholeSeconds := dialect != fakeserver.FullAgain && dialect != fakeserver.RetryAfterOnly && dialect != fakeserver.Silent
	switch {
	case kind == counterKind: // it rounds the last window's share up, so one unit is never free
		a.sustained = float64(n-1) / period.Seconds()
	case kind == oneDeepKind && wholeSeconds: // each reply says to wait, and a stated wait is a floor
		a.sustained = 1 / (math.Ceil(1/a.rate) + 2*latency.Seconds())
	case kind == oneDeepKind: // trips vary by their own length, and calls that arrive too close are refused
		a.sustained = 1 / (1/a.rate + latency.Seconds())
	}
	few := max(1, n/10)
	a.tight = func() (_, _ fakeserver.Limit) { return algorithm(few, period), algorithm(n, period) }
	a.tightInterval = period / time.Duration(few)
	switch dialect {
	case fakeserver.XRateLimit:
		a.spent = func(h http.Header, wait time.Duration) {
			set(h, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", seconds(wait))
		}
	case fakeserver.XRateLimitEpoch:
		a.spent = spentUntilUnix
	case fakeserver.FullAgain:
		a.spent = spentOpenAI
	}
	return withHabit(d, dialect, a)
}

// withHabit gives some servers a habit that real limiters have.
func withHabit(d dice, dialect fakeserver.Dialect, a api) api {
	switch {
	case d.oneIn(2):
	case dialect == fakeserver.Silent:
		a.about += ", refusing with 503"
		a.rewrite = func(resp *http.Response) {
			if resp.StatusCode == http.StatusTooManyRequests {
				resp.StatusCode = http.StatusServiceUnavailable
			}
		}
	case dialect == fakeserver.XRateLimit || dialect == fakeserver.XRateLimitEpoch:
		a.about += ", resets rounded down, no Retry-After"
		a.rewrite = func(resp *http.Response) {
			if reset, err := strconv.Atoi(resp.Header.Get("X-RateLimit-Reset")); err == nil {
				resp.Header.Set("X-RateLimit-Reset", strconv.Itoa(max(0, reset-1)))
			}
			resp.Header.Del("Retry-After")
		}
	case dialect == fakeserver.RetryAfterOnly:
	default:
		a.about += ", Retry-After always the whole period"
		a.rewrite = func(resp *http.Response) {
			if resp.StatusCode == http.StatusTooManyRequests {
				resp.Header.Set("Retry-After", seconds(a.period))
			}
		}
	}
	return a
}

func unlimited(dice, time.Duration) api {
	const plenty = 1000
	none := fakeserver.TokenBucket(plenty, time.Second, plenty)
	a := genericAPI(fakeserver.Silent, none)
	a.about, a.rate, a.tightInterval = "no limit, no headers", plenty, time.Minute
	a.tight = func() (_, _ fakeserver.Limit) { return fakeserver.TokenBucket(1, time.Minute, 1), none }
	return a
}

func capped(d dice, latency time.Duration) api {
	slots := int(d.scaled(1, 20))
	a := genericAPI(fakeserver.Silent, fakeserver.Concurrency(slots))
	a.rate = float64(slots) / (2 * latency).Seconds()
	return withHabit(d, fakeserver.Silent, a)
}

func preset(d dice, _ time.Duration) api {
	const chat = `{"model":"m","max_tokens":1,"messages":[{"role":"user","content":"Hello."}]}`
	a := api{method: http.MethodGet}
	limit := func(name string, n int, period time.Duration, algorithm func(int, time.Duration) fakeserver.Limit) {
		normal, few := algorithm(n, period).Named(name), max(1, n/10)
		a.about += fmt.Sprintf(" with its preset, %v", normal)
		a.options, a.rate, a.period = []fakeserver.Option{fakeserver.WithLimits(normal)}, float64(n)/period.Seconds(), period
		a.tight = func() (_, _ fakeserver.Limit) { return algorithm(few, period).Named(name), normal }
		a.tightInterval = period / time.Duration(few)
	}
	bucket := func(n int, per time.Duration) fakeserver.Limit { return fakeserver.TokenBucket(n, per, n) }
	switch a.about = pick(d, "GitHub", "OpenAI", "Anthropic", "Discord", "Stripe", "Slack"); a.about {
	case "GitHub":
		a.provider, a.persona, a.url = providers.GitHub(), fakeserver.GitHub{Use429: d.oneIn(2)}, "https://github.invalid/repos/o/r/issues/%d"
		a.absolute, a.spent = true, spentUntilUnix
		limit(fakeserver.GitHubCore, int(d.scaled(60, 400)), pick(d, time.Minute, time.Hour), fakeserver.AnchoredWindow)
	case "OpenAI":
		a.provider, a.persona, a.url = providers.OpenAI(), fakeserver.OpenAI{}, "https://openai.invalid/v1/chat/completions?n=%d"
		a.method, a.body, a.spent = http.MethodPost, chat, spentOpenAI
		limit(fakeserver.OpenAIRequests, int(d.scaled(3, 300)), time.Minute, bucket)
	case "Anthropic":
		a.provider, a.persona, a.url = providers.Anthropic(), fakeserver.Anthropic{}, "https://anthropic.invalid/v1/messages?n=%d"
		a.method, a.body, a.absolute = http.MethodPost, chat, true
		limit(fakeserver.AnthropicRequests, int(d.scaled(5, 300)), time.Minute, bucket)
	case "Discord":
		a.provider, a.persona, a.url = providers.Discord(), fakeserver.Discord{}, "https://discord.invalid/api/v10/channels/81384788765712384/messages/9938478876%07d"
		a.rounding = time.Second
		a.spent = func(h http.Header, wait time.Duration) {
			spentUntilUnix(h, wait)
			h.Set("X-RateLimit-Reset-After", seconds(wait))
		}
		limit(fakeserver.DiscordRoute, 5, time.Duration(2+d.IntN(9))*time.Second, fakeserver.AnchoredWindow)
	case "Stripe":
		a.provider, a.persona, a.url = providers.Stripe(), fakeserver.Stripe{}, "https://stripe.invalid/v1/customers/cus_Nff%011d"
		limit(fakeserver.StripeEndpoint, 25, time.Second, bucket)
	case "Slack":
		a.provider, a.persona, a.url = providers.Slack(), fakeserver.Slack{}, "https://slack.invalid/api/conversations.info?channel=C%d"
		limit(fakeserver.SlackTier3, 50, time.Minute, fakeserver.AnchoredWindow)
	}
	return a
}

func spentUntilUnix(h http.Header, wait time.Duration) {
	date, _ := http.ParseTime(h.Get("Date")) // the fake always sends one
	set(h, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(date.Add(wait).Unix(), 10))
}

func spentOpenAI(h http.Header, wait time.Duration) {
	set(h, "X-RateLimit-Remaining-Requests", "0", "X-RateLimit-Reset-Requests", wait.String())
}

func set(h http.Header, namesAndValues ...string) {
	for i := 0; i < len(namesAndValues); i += 2 {
		h.Set(namesAndValues[i], namesAndValues[i+1])
	}
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }
