package providers

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
)

// The names of Slack's limits. A tier holds for each of its methods separately.
const (
	SlackTier1   = "slack-tier-1"  // 1 call a minute
	SlackTier2   = "slack-tier-2"  // 20 a minute
	SlackTier3   = "slack-tier-3"  // 50 a minute
	SlackTier4   = "slack-tier-4"  // 100 a minute
	SlackPosting = "slack-posting" // 1 message a second for each channel or incoming webhook
)

const maxSlackForm = 1 << 20

// Slack describes Slack's Web API and incoming webhooks. The common methods keep
// to their tiers, and the rate of any other is found from its refusals.
//
// Slack counts by app and workspace. Use throttle.WithScope if an app has several
// tokens in one.
func Slack() Provider { return slackPreset.api() }

var slackPreset = preset{
	Spec: Spec{
		Name:   "slack",
		Source: "https://docs.slack.dev/apis/web-api/rate-limits",
		Hosts:  []string{"slack.com", ".slack.com"},
		Limits: map[string]string{
			SlackTier1:   "1/m per-call until-reply",
			SlackTier2:   "20/m per-call until-reply",
			SlackTier3:   "50/m per-call until-reply",
			SlackTier4:   "100/m per-call until-reply",
			SlackPosting: "1/s per-call until-reply",
		},
		// The tiers are those in metadata/web-api/rate_limit_tiers.json of github.com/slackapi/java-slack-sdk.
		Routes: []RouteSpec{
			slackTier(SlackTier1, `apps.manifest.create apps.manifest.delete apps.manifest.update apps.uninstall
				conversations.listConnectInvites`),
			slackTier(SlackTier2, `bookmarks.add bookmarks.edit bookmarks.remove conversations.archive conversations.close
				conversations.create conversations.list conversations.rename conversations.setPurpose conversations.setTopic
				conversations.unarchive emoji.list files.upload pins.add pins.list pins.remove reactions.list reactions.remove
				reminders.add reminders.list search.all search.files search.messages usergroups.create usergroups.list
				usergroups.update usergroups.users.list usergroups.users.update users.list users.setPresence`),
			slackTier(SlackTier3, `bookmarks.list bots.info chat.delete chat.deleteScheduledMessage chat.meMessage chat.scheduleMessage
				chat.scheduledMessages.list chat.unfurl chat.update conversations.history conversations.info
				conversations.invite conversations.join conversations.kick conversations.leave conversations.mark
				conversations.open conversations.replies dnd.info files.delete files.list reactions.add reactions.get
				team.info users.getPresence users.lookupByEmail users.profile.set`),
			slackTier(SlackTier4, `chat.postEphemeral conversations.members dialog.open files.completeUploadExternal
				files.getUploadURLExternal files.info users.info users.profile.get views.open views.publish views.push
				views.update`),
		},
		NoQuotaHeaders: true,
	},
	code: func() API { return API{Scope: slackScope, Route: slackRoute, Judge: DefaultJudge} },
}

func slackTier(limit, methods string) RouteSpec {
	return RouteSpec{Match: under("/**/", methods, ""), Limits: []string{limit + " per {quota}"}}
}

func slackScope(r *http.Request) Scope {
	s := DefaultScope(r)
	if header(r.Header, "Authorization") == "" {
		if token := slackArgument(r, "token"); token != "" {
			s.Credential = token
		}
	}
	return s
}

func slackRoute(r *http.Request) Route {
	path := r.URL.Path
	if strings.HasPrefix(path, "/services/") { // the rest of the path is a secret
		return Route{Quota: "webhook", QuotaKey: path, Limits: []Draw{{Name: SlackPosting, Key: path}}}
	}
	method := label(path[strings.LastIndexByte(path, '/')+1:])
	if !strings.Contains(method, ".") || strings.HasPrefix(path, "/files-") { // not a method, or a file's name
		return Route{Quota: "other"}
	}
	route := Route{Quota: method}
	if method == "chat.postMessage" {
		route.QuotaKey = slackArgument(r, "channel")
		route.Limits = []Draw{{Name: SlackPosting, Key: route.QuotaKey}}
	}
	// Clients read with POST too.
	switch method[strings.LastIndexByte(method, '.')+1:] {
	case "list", "info", "get", "history", "replies", "members", "lookupByEmail", "getPresence", "getPermalink":
		route.Idempotent = true
	}
	return route
}

// slackArgument finds a method's argument in the query, a form or a JSON object.
func slackArgument(r *http.Request, name string) string {
	if value := formValue(r.URL.RawQuery, name); value != "" || mentions(header(r.Header, "Content-Type"), "multipart/") {
		return value
	}
	body := bytes.TrimSpace(RequestBody(r, maxSlackForm))
	if !bytes.HasPrefix(body, []byte("{")) {
		return strings.Clone(formValue(string(body), name))
	}
	var (
		arguments map[string]json.RawMessage
		value     string
	)
	if json.Unmarshal(body, &arguments) != nil || json.Unmarshal(arguments[name], &value) != nil {
		return ""
	}
	return value
}
