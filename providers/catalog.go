package providers

// catalog holds the presets that are data alone. Each says only what [Generic] does
// not know: Google's and AWS's throttling codes, for one, are read on any host.
// A preset for one host comes before that for its domain.
//
// To add an API, add its spec here and its cases to catalog_test.go. Name its limits
// after it, because under [Auto] a user's limit of the same name replaces one.
var catalog = []Spec{
	{
		Name:   "gemini",
		Source: "https://ai.google.dev/gemini-api/docs/rate-limits",
		Hosts:  []string{"generativelanguage.googleapis.com"},
		Limits: map[string]string{"gemini-requests": reportedCalls, "gemini-tokens": reportedCost},
		Routes: []RouteSpec{
			{
				Match: under("POST /**/models/{model}:", `generateContent streamGenerateContent embedContent
					batchEmbedContents predict predictLongRunning`, ""),
				Quota: "{model}", Key: "{model}", Cost: "{tokens}",
				Limits: []string{"gemini-requests per {model}", "gemini-tokens per {model}"},
			},
			{
				Match: []string{"POST /**/openai/**"},
				Quota: "{body.model}", Key: "{body.model}", Cost: "{tokens}",
				Limits: []string{"gemini-requests per {body.model}", "gemini-tokens per {body.model}"},
			},
		},
		Rules: []RuleSpec{{Status: []int{503}, When: when("body.error.message", ".*overloaded.*"), Outcome: "busy"}},
	},
	{
		Name:   "google",
		Source: "https://developers.google.com/gmail/api/guides/handle-errors",
		Hosts:  []string{".googleapis.com"},
	},
	{
		Name:   "shopify",
		Source: "https://shopify.dev/docs/api/usage/limits",
		Hosts:  []string{".myshopify.com"},
		Routes: []RouteSpec{{Match: shopifyGraphQL, Quota: "graphql"}},
		Rules: []RuleSpec{
			{Match: shopifyGraphQL, Status: []int{200}, When: when("body.errors.#.extensions.code", "THROTTLED"), Outcome: "throttled"},
			{Match: shopifyGraphQL, Status: []int{200}, When: when("body.errors.#.message", "Throttled"), Outcome: "throttled"},
		},
		Readings: []ReadingSpec{{
			Match: shopifyGraphQL, Name: "points", Unit: "cost",
			Limit:     "{body.extensions.cost.throttleStatus.maximumAvailable}",
			Remaining: "{body.extensions.cost.throttleStatus.currentlyAvailable}",
			Rate:      "{body.extensions.cost.throttleStatus.restoreRate}",
			Needed:    "{body.extensions.cost.requestedQueryCost}",
			Spent:     "{body.extensions.cost.actualQueryCost}",
		}},
	},
	{
		Name:   "aws",
		Source: "https://github.com/boto/botocore/blob/develop/botocore/retries/standard.py",
		Hosts:  []string{".amazonaws.com", ".amazonaws.com.cn", ".api.aws"},
		Rules: []RuleSpec{
			{When: when("code", "ServiceQuotaExceededException"), Outcome: "final"},
			// A spent day at SES or Bedrock has the code of an ordinary refusal.
			{When: when("body", ".*(Daily message quota exceeded|Too many tokens per day).*"), Outcome: "final"},
			// On another host these codes may mean anything.
			{When: when("code", "LimitExceededException", "PriorRequestNotComplete"), Outcome: "throttled"},
			{When: when("code", "TransactionInProgressException"), Outcome: "busy"},
		},
	},
	{
		Name:   "microsoft-graph",
		Source: "https://learn.microsoft.com/graph/throttling-limits",
		Hosts:  []string{"graph.microsoft.com"},
		Limits: map[string]string{"outlook-at-once": "4 concurrent", "outlook-calls": "10000/10m per-call until-reply"},
		Routes: []RouteSpec{
			{
				Match: under("/*/users/{mailbox}/", outlookResources, "/**"), Quota: "outlook", Key: "{mailbox}",
				Limits: []string{"outlook-at-once per {mailbox}", "outlook-calls per {mailbox}"},
			},
			{Match: under("/*/me/", outlookResources, "/**"), Quota: "outlook", Limits: []string{"outlook-at-once", "outlook-calls"}},
			// Each service behind Graph has limits of its own.
			{Match: []string{"/*/me/{service}/**", "/*/users/*/{service}/**", "/*/{service}/**"}, Quota: "{service}"},
		},
	},
	{
		Name:   "atlassian",
		Source: "https://developer.atlassian.com/cloud/jira/platform/rate-limiting",
		Hosts:  []string{".atlassian.net", "api.atlassian.com"},
		Routes: []RouteSpec{
			{Match: []string{"/ex/*/{site}/**"}, Quota: "{endpoint}", Key: "{site}"},
			{Match: []string{"/**"}, Quota: "{endpoint}"},
		},
		Rules: []RuleSpec{
			{When: when(jiraReason, "jira-per-issue-on-write"), Reach: "call", Limit: "{" + jiraReason + "}"},
			// On api.atlassian.com a scope holds many sites, and only one is spent.
			{Match: []string{"/ex/**"}, When: when(jiraReason, ".*-tenant-based"), Limit: "{" + jiraReason + "}"},
			{When: when(jiraReason, ".*-quota-.*"), Reach: "scope", Limit: "{" + jiraReason + "}"},
			{When: when(jiraReason, ".*"), Limit: "{" + jiraReason + "}"},
		},
	},
	{
		Name:   "gitlab",
		Source: "https://docs.gitlab.com/user/gitlab_com/rate_limits/",
		Hosts:  []string{"gitlab.com"},
		Rules:  []RuleSpec{{Status: []int{429}, Limit: "{header.RateLimit-Name}"}},
	},
	{
		Name:   "hubspot",
		Source: "https://developers.hubspot.com/docs/developer-tooling/platform/usage-guidelines",
		Hosts:  []string{"api.hubapi.com"},
		Limits: map[string]string{"hubspot-search": "5/s per-call until-reply"},
		Routes: []RouteSpec{
			{Match: []string{"POST /**/objects/*/search"}, Quota: "search", Limits: []string{"hubspot-search"}, Idempotent: true},
		},
		Rules: []RuleSpec{
			{When: when("body.policyName", "DAILY"), Outcome: "final"},
			{Status: []int{429}, Limit: "{body.policyName}"},
		},
	},
	{
		Name:   "salesforce",
		Source: "https://developer.salesforce.com/docs/platform/salesforce-app-limits-cheatsheet/guide/salesforce-app-limits-platform-api.html",
		Hosts:  []string{".salesforce.com"},
		Rules: []RuleSpec{
			{When: map[string]Template{"code": "REQUEST_LIMIT_EXCEEDED", "body": ".*Concurrent.*"}, Outcome: "crowded", Reach: "scope"},
			{When: when("code", "REQUEST_LIMIT_EXCEEDED"), Outcome: "final"}, // the rolling day
		},
	},
	{
		Name:   "notion",
		Source: "https://developers.notion.com/reference/request-limits",
		Hosts:  []string{"api.notion.com"},
		Routes: []RouteSpec{
			{Match: []string{"POST /**/search", "POST /**/databases/*/query", "POST /**/data_sources/*/query"}, Idempotent: true},
		},
		Rules: []RuleSpec{
			{When: when("body.additional_data.rate_limit_reason", "public_api_request_blocked"), Outcome: "final"},
			{Status: []int{529}, Outcome: "throttled"},
		},
	},
	{
		Name:   "airtable",
		Source: "https://support.airtable.com/docs/managing-api-call-limits-in-airtable",
		Hosts:  []string{"api.airtable.com"},
		Limits: map[string]string{"airtable-base": "5/s per-call until-reply", "airtable-user": "50/s per-call until-reply"},
		Routes: []RouteSpec{{
			Match: []string{"/**/v0/{base}/**", "/**/v0/bases/{base}/**", "/**/v0/meta/bases/{base}/**"},
			Quota: "base", Key: "{base}", Limits: []string{"airtable-base per {base}"},
		}},
		Rules:          []RuleSpec{{Status: []int{429}, Backoff: "30s"}}, // a lockout, which no header shows
		NoQuotaHeaders: true,
	},
	{
		Name:   "linear",
		Source: "https://linear.app/developers/rate-limiting",
		Hosts:  []string{"api.linear.app"},
		Rules:  []RuleSpec{{When: when("body.errors.#.message", ".*too complex.*"), Outcome: "final"}},
	},
	{
		Name:   "telegram",
		Source: "https://core.telegram.org/bots/faq",
		Hosts:  []string{"api.telegram.org"},
		Limits: map[string]string{"telegram-messages": "30/s per-call until-reply", "telegram-chat": "1/s per-call until-reply"},
		// The token tells bots apart in keys, which are never shown. It is not the
		// scope, because that would lose what stores hold for this host.
		Routes: []RouteSpec{
			{
				Match: under("/**/bot{token}/", "send* forward* copy*", ""), Quota: "messages", Key: "{token} {param.chat_id}",
				Limits: []string{"telegram-messages per {token}", "telegram-chat per {token} {param.chat_id}"},
			},
			{Match: []string{"/**/bot{token}/get*"}, Quota: "reads", Key: "{token}", Idempotent: true},
			{Match: []string{"/**/bot{token}/sendChatAction", "/**/bot{token}/**"}, Quota: "other", Key: "{token} {param.chat_id}"},
		},
		NoQuotaHeaders: true,
	},
	{
		Name:   "okta",
		Source: "https://developer.okta.com/docs/reference/rate-limits/",
		Hosts:  []string{".okta.com", ".oktapreview.com", ".okta-emea.com"},
		Rules:  []RuleSpec{{Status: []int{429}, When: when("header.X-Rate-Limit-Limit", "0"), Outcome: "crowded", Reach: "scope"}},
	},
	{
		Name:   "cloudflare",
		Source: "https://developers.cloudflare.com/fundamentals/api/reference/limits",
		Hosts:  []string{"api.cloudflare.com"},
		Limits: map[string]string{"cloudflare-user": "1200/5m per-call until-reply", "cloudflare-graphql": "320/5m per-call until-reply"},
		Routes: []RouteSpec{
			{Match: []string{"/**/v4/graphql"}, Quota: "graphql", Limits: []string{"cloudflare-graphql"}},
			// The figure is for managing an account. Calls to models are left to their replies.
			{Match: []string{"/**/v4/accounts/*/ai/**"}, Quota: "ai"},
			{Match: []string{"/**"}, Limits: []string{"cloudflare-user"}},
		},
		Rules: []RuleSpec{
			{Match: []string{"/**/v4/accounts/*/ai/**", "/**/v4/graphql"}, Status: []int{429}, Reach: "route"},
			{Status: []int{429}, Reach: "scope", Backoff: "5m"}, // every call is blocked for that long
		},
	},
	{
		Name:   "docker-hub",
		Source: "https://docs.docker.com/docker-hub/usage/pulls/",
		Hosts:  []string{"registry-1.docker.io", "index.docker.io"},
		// Only the GET of a manifest is a pull.
		Routes: []RouteSpec{{Match: []string{"GET /**/manifests/*"}, Quota: "pulls"}},
		// The count of six hours has no reset to wait for, and free calls show it too.
		Readings: []ReadingSpec{{Ignore: true}},
		Rules: []RuleSpec{
			{Status: []int{429}, When: when("header.RateLimit-Remaining", "0;.*"), Outcome: "final"},
			{Status: []int{429}, When: when("body.errors.#.message", ".*pull rate limit.*"), Outcome: "final"},
		},
	},
	{
		Name: "azure-ai", Extends: "openai",
		Source: "https://learn.microsoft.com/azure/foundry/openai/how-to/quota",
		Hosts:  []string{".services.ai.azure.com", ".cognitiveservices.azure.com"},
	},
	{
		Name: "groq", Extends: "openai",
		Source: "https://console.groq.com/docs/rate-limits",
		Hosts:  []string{"api.groq.com"},
	},
	{
		Name: "mistral", Extends: "openai",
		Source: "https://github.com/mistralai/platform-docs-public",
		Hosts:  []string{"api.mistral.ai"},
	},
	{
		Name: "openrouter", Extends: "openai",
		Source: "https://github.com/OpenRouterTeam/docs",
		Hosts:  []string{"openrouter.ai"},
		Rules: []RuleSpec{
			{Status: []int{402}, Outcome: "final"}, // no credit
			{Status: []int{429}, When: when("body.error.message", ".*free-models-per-day.*"), Outcome: "final"},
		},
	},
}

const (
	jiraReason       = "header.RateLimit-Reason"
	outlookResources = "messages mailFolders sendMail events calendar calendars calendarView contacts contactFolders"
)

var shopifyGraphQL = []string{"POST /**/graphql.json", "POST /**/graphql"}
