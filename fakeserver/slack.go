package fakeserver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

// The names of [Slack]'s limits. Slack publishes the rates but not the algorithms:
// here tiers are anchored windows, and posting is a token bucket.
const (
	SlackTier1   = "tier1"   // 1 a minute, for each method
	SlackTier2   = "tier2"   // 20 a minute
	SlackTier3   = "tier3"   // 50 a minute; also for every method that the fake does not know
	SlackTier4   = "tier4"   // 100 a minute
	SlackPosting = "posting" // chat.postMessage: 1 a second for each channel, burst 3
)

var slackTiers = map[string]string{
	"rtm.connect":           SlackTier1,
	"conversations.create":  SlackTier2,
	"conversations.list":    SlackTier2,
	"search.messages":       SlackTier2,
	"users.list":            SlackTier2,
	"chat.postEphemeral":    SlackTier4,
	"conversations.members": SlackTier4,
	"users.info":            SlackTier4,
	"views.open":            SlackTier4,
}

// Slack imitates the Web API. Each token, whether sent as a header or as a form field, has its
// own quota for each method. There are no quota headers; a refusal has Retry-After.
type Slack struct{}

func (s Slack) open() (api, []Limit) {
	return s, []Limit{
		AnchoredWindow(1, time.Minute).Named(SlackTier1),
		AnchoredWindow(20, time.Minute).Named(SlackTier2),
		AnchoredWindow(50, time.Minute).Named(SlackTier3),
		AnchoredWindow(100, time.Minute).Named(SlackTier4),
		TokenBucket(1, time.Second, 3).Named(SlackPosting),
	}
}

// slackArgument finds an argument in a JSON body, a form or the query. One that is malformed is absent.
func slackArgument(c *call, name string) string {
	var value string
	if strings.HasPrefix(c.Header.Get("Content-Type"), "application/json") {
		var args map[string]any
		_ = json.Unmarshal(c.body, &args)
		value, _ = args[name].(string)
	} else {
		form, _ := url.ParseQuery(string(c.body))
		value = form.Get(name)
	}
	return cmp.Or(value, c.URL.Query().Get(name))
}

func (Slack) owner(c *call) string {
	return cmp.Or(c.credential("Authorization"), slackArgument(c, "token"))
}

func (Slack) charges(c *call) []charge {
	method := path.Base(c.URL.Path)
	if method == "chat.postMessage" {
		return []charge{{name: SlackPosting, part: slackArgument(c, "channel"), cost: 1}}
	}
	return []charge{{name: cmp.Or(slackTiers[method], SlackTier3), part: method, cost: 1}}
}

func (Slack) serve(c *call) reply {
	if !strings.HasPrefix(path.Base(c.URL.Path), "chat.") {
		return jsonReply(http.StatusOK, `{"ok":true}`)
	}
	return jsonReply(http.StatusOK,
		fmt.Sprintf(`{"ok":true,"channel":%s,"ts":"%d.%06d"}`, quote(slackArgument(c, "channel")), c.now.Unix(), c.number%1e6))
}

func (Slack) refuse(c *call) reply {
	return jsonReply(http.StatusTooManyRequests, `{"ok":false,"error":"ratelimited"}`).with("Retry-After", seconds(c.refusal.wait))
}

func (Slack) advertise(*call, http.Header) {}
