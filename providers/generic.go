package providers

import (
	"net/http"

	"github.com/throttle/throttle/quota"
)

// Generic works with any API.
func Generic() Provider { return API{Name: "generic"} }

// DefaultScope is the request's host and credential.
func DefaultScope(r *http.Request) Scope {
	return Scope{Host: r.URL.Host, Credential: r.Header.Get("Authorization")}
}

// DefaultJudge reads a reply by its status and headers.
func DefaultJudge(resp *http.Response, report *quota.Report) Verdict {
	switch {
	case resp.StatusCode == http.StatusTooManyRequests:
		return Verdict{Outcome: Throttled, Wait: max(report.RetryAfter, 0)}
	case resp.StatusCode >= 500:
		return Verdict{Outcome: Failed, Wait: max(report.RetryAfter, 0)}
	}
	return Verdict{}
}
