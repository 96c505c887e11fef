package throttle_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// askModel sends a prompt of about 500 tokens.
func askModel(s *stubAPI) stubResult {
	body := `{"model":"m","messages":[{"content":"` + strings.Repeat("abc ", 500) + `"}]}`
	return s.do(stubRequest(s.t.Context(), http.MethodPost, "/v1/chat/completions", strings.NewReader(body)))
}

func TestRetryWaitsAsTheHeadersSay(t *testing.T) {
	for name, tt := range map[string]struct {
		headers     []string
		least, most time.Duration
	}{
		"Traefik's exact wait": {[]string{"Retry-After", "1", "X-Retry-In", "40.5ms"}, 40500 * time.Microsecond, 900 * time.Millisecond},
		"an Age on a miss":     {[]string{"Retry-After", "200", "Age", "1", "X-Cache", "MISS"}, 200 * time.Second, 210 * time.Second},
	} {
		runInBubble(t, name, func(t *testing.T) {
			s := newStub(t, providers.Generic(), stubScript(stubAlways(http.StatusTooManyRequests, "", tt.headers...)))
			require.Equal(t, http.StatusOK, s.get(t.Context(), "/").status)
			assertSpan(t, s.times()[1], tt.least, tt.most)
		})
	}
}

// Successes are read by the names that have mattered, but a refusal is searched.
func TestRefusalWithANewHeaderInAnothersPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const usual = 20
		var padding []string
		for i := range 15 {
			padding = append(padding, fmt.Sprint("X-Padding-", i), "x")
		}
		s := newStub(t, providers.Generic(), func(n int, _ *http.Request) (*http.Response, error) {
			if n == usual+1 {
				return reply(http.StatusTooManyRequests, "", append([]string{"Retry-After-Ms", "90000"}, padding[2:]...)...), nil
			}
			return reply(http.StatusOK, "", padding...), nil
		})
		require.Zero(t, s.batch(1, usual+1, "/"))
		assertSpan(t, s.times()[usual+1], 90*time.Second, 100*time.Second)
	})
}

func TestAzuresResetsUntilFull(t *testing.T) {
	for _, tick := range []time.Duration{time.Millisecond, time.Second} {
		runInBubble(t, tick.String(), func(t *testing.T) {
			const limit, calls, interval = 90, 300, time.Minute / 90
			bucket := rate.NewLimiter(rate.Every(interval), limit)
			s := newStub(t, providers.Generic(), func(int, *http.Request) (*http.Response, error) {
				status := http.StatusOK
				if !bucket.Allow() {
					status = http.StatusTooManyRequests
				}
				left := int(bucket.Tokens())
				return reply(status, "", "X-Ratelimit-Limit-Requests", strconv.Itoa(limit),
					"X-Ratelimit-Remaining-Requests", strconv.Itoa(left), "X-Ratelimit-Renewalperiod-Requests", "60",
					"X-Ratelimit-Reset-Requests", strconv.Itoa(int(time.Duration(limit-left)*time.Minute/limit/tick))), nil
			})
			require.Zero(t, s.batch(8, calls, "/"))
			assert.LessOrEqual(t, len(s.seen()), calls+calls/50, "requests sent")
			assert.Less(t, s.elapsed(), (calls-limit)*interval*110/100)
		})
	}
}

func TestImagesAreNotChargedAPromptsTokens(t *testing.T) {
	for _, unit := range []string{"Input-Images", "Images"} {
		runInBubble(t, unit, func(t *testing.T) {
			const limit = 100
			s := newStub(t, providers.OpenAI(), func(n int, _ *http.Request) (*http.Response, error) {
				return reply(http.StatusOK, "", "X-Ratelimit-Limit-"+unit, strconv.Itoa(limit),
					"X-Ratelimit-Remaining-"+unit, strconv.Itoa(limit-n), "X-Ratelimit-Reset-"+unit, fmt.Sprint(6*n, "s")), nil
			})
			for range limit / 2 {
				require.Equal(t, http.StatusOK, askModel(s).status)
			}
			assert.Zero(t, s.elapsed())
		})
	}
}

func TestARateOfRequestsCountsCallsOnOpenAI(t *testing.T) {
	for _, text := range []string{"3 rpm", "3 requests per minute"} {
		runInBubble(t, text, func(t *testing.T) {
			limit, err := quota.ParseLimit(text)
			require.NoError(t, err)
			s := newStub(t, providers.OpenAI(), stubOK, throttle.WithLimits(limit))
			for range 4 {
				require.NoError(t, askModel(s).err)
			}
			assert.Equal(t, []time.Duration{0, 0, 0, time.Minute}, s.times())
		})
	}
}

func TestOneOwnersSpentQuotaDoesNotStopAnother(t *testing.T) {
	for header, shared := range map[string][]string{"Fastly-Key": nil, "Xero-Tenant-Id": {"Authorization", "Bearer app"}} {
		runInBubble(t, header, func(t *testing.T) {
			spent := stubAlways(http.StatusOK, "", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "600")
			s := newStub(t, providers.Generic(), stubScript(spent))
			get := func(owner string) stubResult {
				return s.get(t.Context(), "/", append([]string{header, owner}, shared...)...)
			}
			get("first")
			assert.Zero(t, get("second").at)
			assert.GreaterOrEqual(t, get("first").at, 10*time.Minute)
		})
	}
}
