package providers_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// An API that says "slow down" with a 503, which makes it safe to repeat any call.
func ExampleSpec() {
	spec := providers.Spec{
		Name:   "acme",
		Limits: map[string]string{"acme-calls": "10/s burst 20"},
		Rules:  []providers.RuleSpec{{Status: []int{503}, Outcome: "throttled"}},
	}
	provider, err := spec.Provider() // for throttle.New
	fmt.Println(provider.APIs()[0].Limits, err)

	spec.Rules[0].Outcome = "slow"
	_, err = spec.Provider()
	fmt.Println(err)
	// Output:
	// [acme-calls: 10/s burst 20] <nil>
	// providers: spec "acme": rules[0].outcome: want throttled, crowded, busy, failed or final, not "slow"
}

func ExampleByName() {
	provider, ok := providers.ByName("shopify") // for throttle.New
	fmt.Println(provider.APIs()[0].Hosts, ok)
	// Output: [.myshopify.com] true
}

func ExamplePresets() {
	for _, spec := range providers.Presets()[:2] {
		fmt.Println(spec.Name, spec.Hosts[0])
	}
	// Output:
	// github api.github.com
	// stripe api.stripe.com
}

// An API of your own: 10 calls a second, of which reports may take 5 a minute.
func ExampleAPI() {
	acme := providers.API{
		Name:  "acme",
		Hosts: []string{"api.acme.example"},
		Limits: []quota.Limit{
			quota.TokenBucket(10, time.Second, 10).Named("acme-calls"),
			quota.SlidingLog(5, time.Minute).UntilReply().Named("acme-reports"),
		},
		Route: func(r *http.Request) providers.Route {
			route := providers.Route{Limits: []providers.Draw{{Name: "acme-calls"}}}
			if strings.HasPrefix(r.URL.Path, "/reports") {
				route.Quota = "reports" // a refused report pauses only reports
				route.Limits = append(route.Limits, providers.Draw{Name: "acme-reports"})
			}
			return route
		},
		Judge: func(resp *http.Response, report *quota.Report) providers.Verdict {
			if resp.StatusCode == http.StatusConflict && bytes.Contains(providers.ReplyBody(resp), []byte("locked")) {
				return providers.Verdict{Outcome: providers.Busy}
			}
			return providers.DefaultJudge(resp, report)
		},
	}
	provider := providers.ByHost(acme, providers.Generic()) // for throttle.New

	for _, api := range provider.APIs() {
		fmt.Println(api.Name)
	}
	// Output:
	// acme
	// generic
}

// A preset is an API value, so a copy can serve another host.
func ExampleByHost() {
	enterprise := providers.GitHub().APIs()[0]
	enterprise.Name, enterprise.Hosts = "enterprise", []string{"git.acme.example"}
	provider := providers.ByHost(enterprise, providers.Auto())

	fmt.Println(provider.APIs()[0].Hosts)
	// Output: [git.acme.example]
}
