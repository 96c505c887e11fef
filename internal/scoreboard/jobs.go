package scoreboard

import "cmp"

// Jobs returns every job, in the order of the scoreboard's rows.
func Jobs() []Job {
	jobs := []Job{
		{Name: "GitHub, short", Provider: "github", MinPace: 0.90, draw: githubShort},
		{Name: "GitHub, drain", Provider: "github", MinPace: 0.99, draw: githubDrain},
		{Name: "GitHub, skew", Provider: "github", MinPace: 0.99, draw: githubSkew},
		{Name: "GitHub, restart", Provider: "github", MaxRefusedCalls: 1, MinPace: 0.99, draw: githubRestart},
		{Name: "GitHub, rival", Provider: "github", MaxRefused: 0.002, MinPace: 0.98, draw: githubRival},

		{Name: "Stripe, one endpoint", Row: "Stripe", Provider: "stripe", MinPace: 0.93, draw: stripeOne(false)},
		{Name: "Stripe, many endpoints", Row: "Stripe", Provider: "stripe", MinPace: 0.93, draw: stripeMany(false)},
		{Name: "Stripe, window, one endpoint", Row: "Stripe, window", Provider: "stripe", MaxRefused: 0.005, MinPace: 0.90, draw: stripeOne(true)},
		{Name: "Stripe, window, many endpoints", Row: "Stripe, window", Provider: "stripe", MaxRefused: 0.005, MinPace: 0.90, draw: stripeMany(true)},
		{Name: "Stripe, rival", Provider: "stripe", MaxRefused: 0.02, MinPace: 0.90, draw: stripeRival},

		{Name: "Headers, fixed window", Row: "Headers", Provider: "generic", MinPace: 0.95, draw: headersWindow},
		{Name: "Headers, sliding log", Row: "Headers", Provider: "generic", MinPace: 0.95, draw: headersLog},
		{Name: "Headers, IETF", Row: "Headers", Provider: "generic", MinPace: 0.95, draw: headersIETF},
		{Name: "Headers, more workers than quota", Row: "Headers", Provider: "generic", MinPace: 0.95, draw: headersCrowd},
		{Name: "Headers, bucket", Provider: "generic", MaxRefused: 0.002, MinPace: 0.95, draw: headersBucket},
		{Name: "Fleet", Provider: "generic", MaxRefused: 0.05, MinPace: 0.90, draw: fleet},
		{Name: "Retry-After only", Provider: "generic", MaxRefused: 0.05, MinPace: 0.85, draw: retryAfterOnly},
		{Name: "Silent, bucket", Row: "Silent", Provider: "generic", MaxRefused: 0.03, MinPace: 0.85, draw: silentBucket},
		{Name: "Silent, rate drops", Row: "Silent", Provider: "generic", MaxRefused: 0.03, MinPace: 0.85, draw: silentDrop},
		{Name: "Silent, window", Provider: "generic", MaxRefused: 0.04, MinPace: 0.80, draw: silentWindow},

		{Name: "OpenAI", Provider: "openai", MaxRefused: 0.005, MinPace: 0.90, draw: openAI},
		{Name: "OpenAI, Azure", Provider: "openai", MaxRefused: 0.005, MinPace: 0.90, draw: azure},
		{Name: "Anthropic", Provider: "anthropic", MaxRefused: 0.005, MinPace: 0.90, draw: anthropic},
		{Name: "Discord, routes", Row: "Discord", Provider: "discord", MaxRefused: 0.005, MinPace: 0.90, draw: discordRoutes},
		{Name: "Discord, global", Row: "Discord", Provider: "discord", MaxRefused: 0.005, MinPace: 0.90, draw: discordGlobal},
		{Name: "Slack, tiers", Row: "Slack", Provider: "slack", MaxRefused: 0.005, MinPace: 0.85, draw: slackTiers},
		{Name: "Slack, posting", Row: "Slack", Provider: "slack", MaxRefused: 0.005, MinPace: 0.85, draw: slackPosting},
	}
	for i := range jobs {
		jobs[i].Row = cmp.Or(jobs[i].Row, jobs[i].Name)
	}
	return jobs
}
