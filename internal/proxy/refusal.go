package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/throttle/throttle"
)

// refusal is a reply that the proxy gives in place of the upstream's.
type refusal struct {
	status        int
	code, message string
	retryAfter    time.Duration // 0 if trying again will not help
}

func (r *refusal) Error() string { return r.message }

func refusef(status int, code, format string, args ...any) *refusal {
	return &refusal{status: status, code: code, message: "throttle: " + fmt.Sprintf(format, args...)}
}

// busy is the refusal for one of the proxy's own bounds, which may have room again soon.
func busy(code, format string, args ...any) *refusal {
	no := refusef(http.StatusServiceUnavailable, code, format, args...)
	no.retryAfter = time.Second
	return no
}

// causes gives the reply for each of the library's refusals.
var causes = []struct {
	err    error
	status int
	code   string
}{
	{throttle.ErrWaitTooLong, http.StatusTooManyRequests, "wait_too_long"},
	{throttle.ErrQueueFull, http.StatusTooManyRequests, "queue_full"},
	{throttle.ErrCostTooHigh, http.StatusBadRequest, "cost_too_high"},
	{throttle.ErrStoreDown, http.StatusServiceUnavailable, "store_down"},
	{throttle.ErrShutdown, http.StatusServiceUnavailable, "shutting_down"},
}

// fail answers a call for which the transport returned an error.
func (p *Proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	name := callOf(r).upstream.name
	no := refusalFor(err, name)
	if no == nil && r.Context().Err() != nil {
		panic(http.ErrAbortHandler) // nobody listens, and a plain return would send a 200
	}
	if no == nil {
		p.options.Logger.Warn("throttle: the upstream failed", "upstream", name, "error", err)
		no = refusef(http.StatusBadGateway, "upstream_failed", "no reply from %s: %v", name, err)
		if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
			no.status = http.StatusGatewayTimeout
		}
	}
	p.refuse(w, r, no)
}

// refusalFor returns nil for an error that is the upstream's.
func refusalFor(err error, upstream string) *refusal {
	if no, ok := errors.AsType[*refusal](err); ok {
		return no
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" && errors.Is(err, syscall.EMFILE) {
		return busy("too_many_calls", "the proxy has reached its limit on open files")
	}
	refused, ok := errors.AsType[*throttle.Error](err)
	if !ok {
		return nil
	}
	named := *refused
	named.Provider = upstream // the name that the caller knows
	no := busy("refused", "%s", strings.TrimPrefix(named.Error(), "throttle: "))
	for _, c := range causes {
		if errors.Is(err, c.err) {
			no.status, no.code = c.status, c.code
		}
	}
	if no.retryAfter = max(time.Until(refused.RetryAt), time.Second); no.status == http.StatusBadRequest {
		no.retryAfter = 0
	}
	return no
}

// errorBody has the message both where GitHub's clients look for one, and where
// OpenAI's, Anthropic's and Stripe's do.
type errorBody struct {
	Message string `json:"message"`
	Error   struct {
		Type    string `json:"type"`
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, no *refusal) {
	p.metrics.refusals.WithLabelValues(no.code).Inc()
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Throttle-Error", no.code)
	if no.retryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(int64((no.retryAfter-1)/time.Second+1), 10))
	}
	if unread := r.ContentLength != 0 && r.GetBody == nil; unread {
		h.Set("Connection", "close") // or net/http would first wait for the rest of the body
	}
	body := errorBody{Message: no.message}
	body.Error.Type, body.Error.Code, body.Error.Message = "throttle_error", no.code, no.message
	text, _ := json.Marshal(body) // it has only strings
	text = append(text, '\n')
	h.Set("Content-Length", strconv.Itoa(len(text))) // so that the reply is whole before discardBody ends
	w.WriteHeader(no.status)
	_, _ = w.Write(text) // fails only if the caller has gone
}
