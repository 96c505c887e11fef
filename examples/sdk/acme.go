package sdk

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
	"github.com/throttle/throttle/quota"
)

// NewAcme returns a client for an API that has no preset. It admits 10 calls a
// second, of which reports may take 5 a minute, and says 409 when an object is locked.
func NewAcme(options ...throttle.Option) (*http.Client, error) {
	acme := providers.API{
		Name:  "acme",
		Hosts: []string{"api.acme.example"},
		Limits: []quota.Limit{
			quota.SlidingLog(10, time.Second).UntilReply().Named("acme-calls"),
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
	transport, err := throttle.New(providers.ByHost(acme, providers.Generic()), options...)
	if err != nil {
		return nil, err
	}
	return transport.Client(), nil
}
