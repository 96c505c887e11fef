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
