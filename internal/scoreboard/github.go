package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// github reads issues of several repositories: one endpoint, so that its points limit binds too.
func github(d dice, quota, calls, workers int) plan {
	limit := fakeserver.AnchoredWindow(quota, time.Hour).Named(fakeserver.GitHubCore)
	return plan{
		persona: fakeserver.GitHub{Use429: pick(d, false, true)},
		options: []fakeserver.Option{fakeserver.WithLimits(limit)}, upstream: limit.String(),
		documented: Rate{quota, time.Hour}, calls: calls, workers: workers,
		request: func(ctx context.Context, i int) *http.Request {
			url := fmt.Sprintf("https://github.invalid/repos/octo/repo-%d/issues/%d", i%7, i+1)
			return newRequest(ctx, http.MethodGet, url, "", "Authorization", "Bearer ghp_scoreboard")
		},
	}
}

// githubQuota is near the 1,000 an hour of an Actions token. That keeps hours of quota down to
// a few thousand calls, and is still above the 900 points a minute.
func githubQuota(d dice) int { return d.between(1000, 1250) }

func githubShort(d dice) plan { return github(d, 5000, d.between(750, 850), 20) }

func githubDrain(d dice) plan {
	quota := githubQuota(d)
	return github(d, quota, d.fill(quota, 3), 200)
}

func githubSkew(d dice) plan {
	quota := githubQuota(d)
	p := github(d, quota, d.fill(quota, 2), d.between(20, 100))
	p.skew = pick[time.Duration](d, -1, 1) * d.span(2*time.Minute, 15*time.Minute)
	p.upstream += fmt.Sprintf(", clock off by %v", p.skew)
	return p
}

func githubRestart(d dice) plan {
	quota := githubQuota(d)
	p := github(d, quota, d.fill(quota, 2), 80)
	p.lead = d.span(time.Minute, 55*time.Minute)
	p.options = append(p.options, fakeserver.WithSpent(fakeserver.GitHubCore, quota))
	p.upstream += fmt.Sprintf(", all spent %v earlier", p.lead)
	return p
}

func githubRival(d dice) plan {
	quota := githubQuota(d)
	rival := quota * d.between(20, 60) / 100
	lead := d.span(0, 45*time.Minute)
	gone := int(float64(rival) * lead.Hours())
	p := github(d, quota, d.fill(quota, 3)-gone, d.between(20, 100))
	p.lead = lead
	p.options = append(p.options, fakeserver.WithRival(fakeserver.GitHubCore, rival, time.Hour))
	p.upstream += fmt.Sprintf(", a rival spending %d an hour since %v earlier", rival, lead)
	return p
}
