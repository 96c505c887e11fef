package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

// discord posts to each channel in turn, and edits on every fourth round: two routes, one bucket.
func discord(d dice, channels int) plan {
	route := fakeserver.AnchoredWindow(d.between(5, 10), d.seconds(3, 10)).Named(fakeserver.DiscordRoute)
	return plan{
		persona: fakeserver.Discord{}, options: []fakeserver.Option{fakeserver.WithLimits(route)},
		upstream:   fmt.Sprintf("%d channels, each with an %v", channels, route),
		documented: Rate{50, time.Second}, calls: d.between(2500, 3000), workers: d.between(16, 50),
		request: func(ctx context.Context, i int) *http.Request {
			method, url := http.MethodPost, fmt.Sprintf("https://discord.invalid/api/v10/channels/81384788765%07d/messages", i%channels)
			if i/channels%4 == 3 {
				method, url = http.MethodPatch, fmt.Sprintf("%s/99384788765%07d", url, i)
			}
			return newRequest(ctx, method, url, `{"content":"Hello."}`, "Authorization", "Bot scoreboard", "Content-Type", "application/json")
		},
	}
}

func discordRoutes(d dice) plan { return discord(d, d.between(3, 10)) }

// discordGlobal has so many channels that their buckets together allow more than the global limit.
func discordGlobal(d dice) plan { return discord(d, d.between(150, 300)) }

// slack sends the token as a header or as a form field.
func slack(d dice, upstream string, documented Rate, calls int, call func(i int) (method, form string)) plan {
	header, field := []string{"Content-Type", "application/x-www-form-urlencoded"}, "&token=xoxb-scoreboard"
	if pick(d, false, true) {
		header, field = append(header, "Authorization", "Bearer xoxb-scoreboard"), ""
		upstream += ", token in the header"
	}
	return plan{
		persona: fakeserver.Slack{}, upstream: upstream, documented: documented, calls: calls, workers: blindWorkers(d),
		request: func(ctx context.Context, i int) *http.Request {
			method, form := call(i)
			return newRequest(ctx, http.MethodPost, "https://slack.invalid/api/"+method, form+field, header...)
		},
	}
}

// slackTiers calls methods of tiers 2, 3 and 4 in the ratio 1:2:3, at which tier 2 binds.
func slackTiers(d dice) plan {
	methods := []string{"conversations.list", "users.info", "chat.update", "users.info", "chat.update", "users.info"}
	return slack(d, "methods of three tiers", Rate{120, time.Minute}, d.fill(120, 30), func(i int) (string, string) {
		return methods[i%len(methods)], "channel=C0123456789"
	})
}

func slackPosting(d dice) plan {
	channels := d.between(3, 12)
	upstream := fmt.Sprintf("posting to %d channels", channels)
	return slack(d, upstream, Rate{channels, time.Second}, d.between(minCalls, 2500), func(i int) (string, string) {
		return "chat.postMessage", fmt.Sprintf("channel=C%010d&text=Hello.", i%channels)
	})
}
