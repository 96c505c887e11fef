// Package throttle keeps a program within the rate limits of the APIs it calls.
//
// Put a [Transport] into an http.Client and name the provider. Calls then wait
// their turn in a bounded, ordered, cancellable queue; quotas are learned from
// headers and refusals; and refused calls are retried with jitter.
//
//	t, err := throttle.New(providers.GitHub())
//	client := &http.Client{Transport: t}
//
// The same engine is offered as a [Limiter], for any work by key and cost, and
// as a [RateLimiter], which stands in for the one in golang.org/x/time/rate.
//
// Timeouts include waiting: http.Client.Timeout and an SDK's own timeout also
// count the time in the queue. To bound only the trip, use [WithAttemptTimeout].
//
// Nothing here runs a goroutine while idle or needs closing, and everything
// works inside testing/synctest.
package throttle
