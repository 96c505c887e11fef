package providers_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
)

func TestSlackScope(t *testing.T) {
	scope, want := apiOf(providers.Slack()).Scope, providers.Scope{Host: "api.test", Credential: "xoxb-1"}
	assert.Equal(t, want, scope(request(t, "POST /api/users.list", "token=other", "Authorization: Bearer xoxb-1")))
	assert.Equal(t, want, scope(request(t, "POST /api/chat.postMessage", "text=token%3Dno&token=xoxb-1")))
	assert.Equal(t, want, scope(request(t, "GET /api/users.list?token=xoxb-1", "")))
}

func TestSlackRoute(t *testing.T) {
	tier := func(method, name string, reads bool) providers.Route {
		return providers.Route{Quota: method, Limits: []providers.Draw{{Name: name, Key: method}}, Idempotent: reads}
	}
	posting := func(quota, key string) providers.Route {
		return providers.Route{Quota: quota, QuotaKey: key, Limits: []providers.Draw{{Name: providers.SlackPosting, Key: key}}}
	}
	for _, c := range []struct {
		request, body string
		want          providers.Route
	}{
		{"POST /api/apps.uninstall", "", tier("apps.uninstall", providers.SlackTier1, false)},
		{"POST /api/users.list", "", tier("users.list", providers.SlackTier2, true)},
		{"POST /chat.update", "", tier("chat.update", providers.SlackTier3, false)},
		{"GET /api/users.info?user=U1", "", tier("users.info", providers.SlackTier4, true)},
		{"POST /api/chat.postMessage", "channel=C1&text=a", posting("chat.postMessage", "C1")},
		{"POST /api/chat.postMessage", ` {"text":"a","channel":"C2"}`, posting("chat.postMessage", "C2")},
		{"POST /api/chat.postMessage", `{"channel":1}`, posting("chat.postMessage", "")},
		{"POST /services/T/B/secret", "", posting("webhook", "/services/T/B/secret")},
		{"POST /api/new.method", "", providers.Route{Quota: "new.method"}},
		{"POST /commands/T/1/secret", "", providers.Route{Quota: "other"}},
		{"GET /files-pri/T-F/salaries.pdf", "", providers.Route{Quota: "other"}},
	} {
		assert.Equal(t, c.want, routeOf(t, providers.Slack(), request(t, c.request, c.body)), c.request)
	}
}
