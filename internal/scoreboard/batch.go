package scoreboard

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// A Batch is a job against a server that is already running, played in real time.
type Batch struct {
	Job      Job // its name and targets
	Method   string
	URL      func(call int) string
	Calls    int
	Workers  int
	Ideal    time.Duration // worked out from the server's settings
	Patience time.Duration // calls unfinished after this are cancelled, and lost
}

// Run plays the batch with the client that newClient puts on top of base.
func (b Batch) Run(base http.RoundTripper, newClient func(base http.RoundTripper) http.RoundTripper) Result {
	body := ""
	if b.Method == http.MethodPost {
		body = "{}"
	}
	p := plan{
		calls: b.Calls, clients: 1, workers: b.Workers,
		request: func(ctx context.Context, i int) *http.Request { return newRequest(ctx, b.Method, b.URL(i), body) },
	}
	server := &refusalCounter{next: base}
	result := b.Job.score(p, b.Ideal, b.Patience, server, newClient)
	result.Refused, result.Params = int(server.refused.Load()), fmt.Sprintf("%d calls, %d workers", b.Calls, b.Workers)
	return result
}
