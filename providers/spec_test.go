package providers_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

func specOf(t *testing.T, text string) (spec providers.Spec) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	require.NoError(t, decoder.Decode(&spec), text)
	return spec
}

func mustBuild(t *testing.T, spec providers.Spec) providers.Provider {
	t.Helper()
	p, err := spec.Provider()
	require.NoError(t, err)
	return p
}

func providerOf(t *testing.T, text string) providers.Provider {
	t.Helper()
	return mustBuild(t, specOf(t, text))
}

func TestTheSpecsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../docs/providers.md")
	require.NoError(t, err)
	var specs []providers.Provider
	for _, block := range regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllSubmatch(page, -1) {
		specs = append(specs, providerOf(t, string(block[1])))
	}
	require.NotEmpty(t, specs)
	acme := specs[0]
	checkRoutes(t, acme, map[string]string{
		"GET /v1/orders":                               "acme-calls",
		"POST /v1/projects/p1/reports":                 "reports(p1) acme-calls acme-reports(p1)",
		`POST /v1/batch {"items":[{"a":1},{"a":2},3]}`: "acme-calls cost 3 idempotent",
	})
	judgeAll(t, acme, []exchange{
		{name: "503", status: 503, want: throttled},
		{name: "month", status: 429, body: `{"error":{"code":"plan_exhausted"}}`, want: final},
		{name: "lock", status: 409, body: `{"error":{"code":"locked","wait_ms":250}}`, want: after(busy, 250*time.Millisecond)},
	})
	for _, spec := range providers.Presets() {
		assert.Contains(t, string(page), "| `"+spec.Name+"` |", "each preset has a row")
	}
}

func TestPresetsSurviveJSONAndYAML(t *testing.T) {
	for _, spec := range providers.Presets() {
		asYAML, err := yaml.Marshal(spec)
		require.NoError(t, err)
		assert.Equal(t, spec, specOf(t, string(asYAML)))
		asJSON, err := json.Marshal(spec)
		require.NoError(t, err)
		assert.Equal(t, spec, specOf(t, string(asJSON)), "the two spell the fields alike")

		preset, _ := providers.ByName(spec.Name)
		want, got := apiOf(preset), apiOf(mustBuild(t, spec))
		for _, line := range lines("POST /v1/invoices?subscription=s", "GET /api/users.list", "POST /v0/app1/a", "GET /repos/o/r") {
			if r := request(t, line, `{"model":"m"}`); want.Route != nil {
				assert.Equal(t, want.Route(r), got.Route(r), spec.Name)
			}
		}
		assert.Equal(t, want.Route == nil, got.Route == nil, spec.Name)
		want.Scope, want.Route, want.Judge, got.Scope, got.Route, got.Judge = nil, nil, nil, nil, nil, nil
		assert.Equal(t, want, got)
	}
}

func TestPresetsReturnsCopies(t *testing.T) {
	first := providers.Presets()[0]
	first.Hosts[0], first.Limits[providers.GitHubCore] = "changed", "changed"
	assert.Equal(t, "api.github.com", apiOf(providers.GitHub()).Hosts[0])
}

func TestByName(t *testing.T) {
	for given, want := range map[string]string{"GitHub": "github", "dockerhub": "docker-hub", "Microsoft Graph": "microsoft-graph", "auto": "github"} {
		p, ok := providers.ByName(given)
		require.True(t, ok, given)
		assert.Equal(t, want, apiOf(p).Name)
	}
	p, ok := providers.ByName("acme")
	assert.False(t, ok)
	assert.Nil(t, p)
}

func TestJSONTakesWhatYAMLTakes(t *testing.T) {
	const text = `{"name":"a","hosts":"a.test","routes":[{"match":"/a","cost":5,"key":null}],
		"rules":[{"status":503,"match":null,"when":{"body.code":17,"body.slow":true},"wait":2}]}`
	var spec providers.Spec
	require.NoError(t, json.Unmarshal([]byte(text), &spec))
	assert.Equal(t, specOf(t, text), spec)
	assert.Equal(t, providers.Template("17"), spec.Rules[0].When["body.code"])
	require.Error(t, json.Unmarshal([]byte(`{"rules":[{"status":"busy"}]}`), &spec))
}

func TestAMistakeNamesItsField(t *testing.T) {
	for text, field := range map[string]string{
		`name: ""`:                            "name",
		`extends: gitbub`:                     "extends",
		`hosts: [a.test, "https://b.test"]`:   "hosts[1]",
		`hosts: a.test:443`:                   "hosts[0]",
		`hosts: "a.test,b.test"`:              "hosts[0]",
		`scope: header.X-Tenant`:              "scope",
		`routes: [{match: "/{id}", key: id}]`: "routes[0].key",
		`routes: [{match: "/users/:id"}]`:     "routes[0].match[0]",
		`{limits: {a: 1/s}, routes: [{match: /a, limits: a per body.chat}]}`: "routes[0].limits[0]",
		`{extends: stripe, limits: {stripe_endpoint: 1/s}}`:                  "limits.stripe_endpoint",
		`scope: "{header}"`:                                  "scope",
		`scope: "{path.first}"`:                              "scope",
		`limits: {calls: 10/fortnight}`:                      "limits.calls",
		`limits: {calls: "other: 1/s"}`:                      "limits.calls",
		`limits: {a b: 1/s}`:                                 "limits.a b",
		`routes: [{quota: a}]`:                               "routes[0].match",
		`routes: [{match: [/a, b]}]`:                         "routes[0].match[1]",
		`routes: [{match: /*}, {match: "/{a}"}]`:             "routes[1].match[0]",
		`routes: [{match: ["/{a}", /b/c], key: "{a}"}]`:      "routes[0].key",
		`routes: [{match: /a, quota: "{header.A"}]`:          "routes[0].quota",
		`routes: [{match: /a, quota: "{credential}"}]`:       "routes[0].quota",
		`routes: [{match: /a, limits: missing}]`:             "routes[0].limits[0]",
		`routes: [{match: /a, cost: -1}]`:                    "routes[0].cost",
		`rules: [{status: 503}]`:                             "rules[0].outcome",
		`rules: [{outcome: final, wait: 1s}]`:                "rules[0].outcome",
		`rules: [{status: 42, outcome: busy}]`:               "rules[0].status[0]",
		`rules: [{when: {bodyy.a: b}, outcome: busy}]`:       "rules[0].when.bodyy.a",
		`rules: [{when: {code: "a)(b"}, outcome: busy}]`:     "rules[0].when.code",
		`rules: [{when: {code: ""}, outcome: busy}]`:         "rules[0].when.code",
		`rules: [{wait: body.wait}]`:                         "rules[0].wait",
		`rules: [{backoff: soon}]`:                           "rules[0].backoff",
		`rules: [{reach: world}]`:                            "rules[0].reach",
		`rules: [{reach: model}]`:                            "rules[0].reach",
		`rules: [{limit: two words}]`:                        "rules[0].limit",
		`readings: [{limit: 5}]`:                             "readings[0].remaining",
		`readings: [{remaining: body.left}]`:                 "readings[0].remaining",
		`readings: [{used: "{body.a}"}]`:                     "readings[0].limit",
		`readings: [{remaining: "{body.a}", unit: bananas}]`: "readings[0].unit",

		// Each of these would otherwise do nothing, in silence.
		`scope: "{header.X Tenant}"`:                                    "scope",
		`scope: "{body.$.tenant}"`:                                      "scope",
		`routes: [{match: "/users/<id>"}]`:                              "routes[0].match[0]",
		`routes: [{match: "/users/.*"}]`:                                "routes[0].match[0]",
		`routes: [{match: "/a,/b"}]`:                                    "routes[0].match[0]",
		`routes: [{match: "ANY /a"}]`:                                   "routes[0].match[0]",
		`routes: [{match: /a, cost: "{body.n}*2"}]`:                     "routes[0].cost",
		`routes: [{match: /a, quota: "{path.1} {path.2}"}]`:             "routes[0].quota",
		`{limits: {a: 1/s}, routes: [{match: /a, limits: a per user}]}`: "routes[0].limits[0]",
		`rules: [{wait: "{body.wait} minutes"}]`:                        "rules[0].wait",
		`rules: [{when: {"header.A:": b}, outcome: busy}]`:              "rules[0].when.header.A:",
		`rules: [{when: {"body.a[0].b": c}, outcome: busy}]`:            "rules[0].when.body.a[0].b",
		`rules: [{when: {body.$.a: b}, outcome: busy}]`:                 "rules[0].when.body.$.a",
		`rules: [{when: {status: 5xx}, outcome: busy}]`:                 "rules[0].when.status",
		`readings: [{remaining: "{body.a}", spent: "{body.b}"}]`:        "readings[0].needed",
	} {
		spec := specOf(t, text)
		if field != "name" {
			spec.Name = "acme"
		}
		p, err := spec.Provider()
		assert.Nil(t, p)
		var mistake *providers.SpecError
		require.ErrorAs(t, err, &mistake, text)
		assert.Equal(t, field, mistake.Field, text)
		assert.ErrorContains(t, err, field)
	}
}

func TestWhatOnlyLooksLikeAMistake(t *testing.T) {
	providerOf(t, `{name: a, scope: "{body.items[0][id]}", routes: [{match: "/.well-known/*", cost: "{body.thousands}000"}],
		rules: [{wait: "{body.n}m"}, {wait: "{body.day}T00:00:00Z"}, {wait: "{body.utc}Z"}, {wait: "{body.day}T{body.time}Z"}]}`)
}

func TestARuleMayTestTheStatusOfASuccess(t *testing.T) {
	judgeAll(t, providerOf(t, `{name: a, rules: [{when: {status: "2..", body.ok: false}, outcome: throttled}]}`), []exchange{
		{name: "fits", status: 200, body: `{"ok":false}`, want: throttled},
		{name: "another body", status: 200, body: `{"ok":true}`, want: final},
		{name: "another status", status: 400, body: `{"ok":false}`, want: final},
	})
}

func TestAnUnknownKeyOrAWrongShapeIsAMistake(t *testing.T) {
	for text, field := range map[string]string{
		`{"name":"a","rule":[{"status":503}]}`:                 "rule",
		`{"name":"a","routes":[{"match":"/a","limit":"b"}]}`:   "routes[0].limit",
		`{"name":"a","rules":[{"status":503},{"staus":503}]}`:  "rules[1].staus",
		`{"name":"a","rules":[{"Status":503}]}`:                "rules[0].Status",
		`{"name":"a","readings":[{"left":"{header.X-Left}"}]}`: "readings[0].left",
		`{"scope":{"header.X-Tenant":null}}`:                   "scope",
		`{"limits":["10/s"]}`:                                  "limits",
		`{"rules":{"status":503}}`:                             "rules",
		`{"rules":["busy"]}`:                                   "rules[0]",
		`{"rules":[{"status":"5xx"}]}`:                         "rules[0].status",
		`{"rules":[{"status":[503,"504"]}]}`:                   "rules[0].status[1]",
		`{"rules":[{"when":{"code":["a","b"]}}]}`:              "rules[0].when.code",
	} {
		for _, unmarshal := range []func([]byte, any) error{json.Unmarshal, yaml.Unmarshal} {
			var mistake *providers.SpecError
			require.ErrorAs(t, unmarshal([]byte(text), new(providers.Spec)), &mistake, text)
			assert.Equal(t, field, mistake.Field)
		}
	}
}

func TestSpecScope(t *testing.T) {
	const form = "--b\r\nContent-Disposition: form-data; name=\"tenant\"\r\n\r\nt1\r\n--b--\r\n"
	for _, c := range []struct{ scope, request, body, header, want string }{
		{"{header.x-tenant}", "GET /", "", "X-Tenant: t1", "t1"},
		{"{credential} {path.2}", "GET /orgs/o1/a", "", "", "key o1"},
		{"{query.tenant}", "GET /?tenant=t%201", "", "", "t 1"},
		{"{body.auth.tenant}", "POST /", `{"auth":{"tenant":1234567890123456789}}`, "", "1234567890123456789"},
		{"{body.Auth.Tenant}", "POST /", `<Call><Auth><Tenant>t1</Tenant></Auth></Call>`, "", "t1"},
		{"{body.tenant}", "POST /", "a=b&tenant=t1", "", "t1"},
		{"{param.tenant}", "POST /", form, "Content-Type: multipart/form-data; boundary=b", "t1"},
		{"{body.tenant}", "POST /", `{"tenant":{}}`, "", "key"},
		{"org {path.9}", "GET /a", "", "", "key"},
	} {
		scope := apiOf(mustBuild(t, providers.Spec{Name: "acme", Scope: providers.Template(c.scope)})).Scope
		got := scope(request(t, c.request, c.body, "Authorization: Bearer key", c.header))
		assert.Equal(t, providers.Scope{Host: "api.test", Credential: c.want}, got, c.scope)
	}
}

func TestASpecAddsToThePresetThatItExtends(t *testing.T) {
	p := providerOf(t, `
name: enterprise
extends: github
hosts: "*.Git.Example"
limits: {core: 100/h, all: 5/s, exports: 1/m}
routes:
  - {match: "POST /**/orgs/{org}/migrations", limits: "exports per {org}"}
rules:
  - {status: 503, outcome: throttled, reach: scope}
  - {status: 429, when: {code: insufficient_quota}, outcome: throttled}
`)
	api := apiOf(p)
	assert.Equal(t, lines(".git.example"), api.Hosts)
	assert.True(t, api.FreeNotModified)
	assert.Contains(t, api.Limits, quota.SlidingLog(100, time.Hour).PerCall().Named("core"))
	checkRoutes(t, p, map[string]string{
		"GET /user": "core github-concurrency github-points(GET /user) core all cost 1",
		"POST /api/v3/orgs/o/migrations": "core github-concurrency github-points(POST /orgs/*) core github-content-per-minute " +
			"github-content-per-hour all exports(o) cost 5",
	})
	judgeAll(t, p, []exchange{
		{name: "its own", status: 503, headers: githubQuota("core", "9"), want: providers.Verdict{Outcome: providers.Throttled, WholeScope: true, Quota: "core"}},
		{name: "the preset's", status: 502, want: failed},
	})
	judgeAll(t, providerOf(t, `{name: a, rules: [{when: {code: insufficient_quota}, outcome: throttled}]}`), []exchange{
		{name: "overrules", status: 429, headers: lines("Retry-After: 2"), body: `{"code":"insufficient_quota"}`, want: throttledFor2},
	})

	assert.Equal(t, "generic", apiOf(providerOf(t, `extends: groq`)).StoreName)
	assert.Empty(t, apiOf(providerOf(t, `{name: mine, extends: groq}`)).StoreName)
}

func TestSpecReadings(t *testing.T) {
	p := providerOf(t, `
name: acme
readings:
  - {match: /meta, name: day, limit: "{body.max}", used: "{body.used}", reset: "{body.reset}"}
  - {name: credits, unit: cost, limit: 100, remaining: "{header.X-Credits}", rate: 2}
`)
	read := func(line, body string, headers ...string) []quota.Reading {
		_, report := exchange{request: line, status: 200, body: body, headers: headers}.judge(t, p)
		return report.Readings
	}
	const body = `{"max":50,"used":"20","reset":90}`
	assert.Equal(t, []quota.Reading{{Name: "day", Limit: 50, Remaining: 30, Reset: 90 * time.Second, Window: quota.Unknown}}, read("GET /meta", body))
	assert.Equal(t, []quota.Reading{{
		Name: "credits", Limit: 100, Remaining: 60, Reset: 20 * time.Second, Window: 50 * time.Second,
		Refill: quota.RefillSteadily, Unit: quota.UnitCost,
	}}, read("GET /other", body, "X-Credits: 60"))
	for _, junk := range lines("NaN", "-1", "1e99", "many") {
		assert.Empty(t, read("GET /meta", `{"max":50,"used":"`+junk+`"}`, "X-Credits: "+junk), junk)
	}
	assert.Empty(t, read("GET /meta", body, "X-From-Cache: 1"))
}

func TestTwoLinesMakeA503ARefusal(t *testing.T) {
	scenario(t, "POST", func(t *testing.T) {
		server := refusing(t, fakeserver.TokenBucket(10, time.Second, 5), 503, "")
		clientOf(t, providerOf(t, "name: acme\nrules: [{status: 503, outcome: throttled}]"), server).repeat(200, 20, "POST /orders", "{}")
		assert.Equal(t, 200, server.Counts().Served)
	})
}

func TestReach(t *testing.T) {
	for reach, waits := range map[string][2]bool{"call": {false, false}, "model": {true, false}, "scope": {true, true}} {
		scenario(t, reach, func(t *testing.T) {
			p := providerOf(t, `{name: acme, routes: [{match: /**, key: "{body.model}"}], rules: [{status: 503, outcome: throttled, wait: 1m, reach: `+reach+`}]}`)
			for i, model := range lines("a", "b") {
				client := clientOf(t, p, fake(t, fakeserver.Generic{}, fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Status: 503})))
				client.inBackground("POST /", `{"model":"a"}`)
				assert.Equal(t, waits[i], client.do("POST /", `{"model":"`+model+`"}`).took > 50*time.Second, model)
			}
		})
	}
}

func BenchmarkAuto(b *testing.B) {
	for b.Loop() {
		providers.Auto()
	}
}
