// Package soak holds only tests, which put the limiter and the transport under
// stress through their public API: seeded simulations in virtual time, and a
// soak over sockets on loopback. They are quick by default. For a long run:
//
//	go test ./internal/soak -seeds 5000 -calls 3000 -servers 2000
//
// TestRecovery draws servers at random and gives each a bad spell. Once the
// spell is over calls must flow again in time, and no reply may make the
// transport hammer the server or undercut a Retry-After. To play one server again:
//
//	go test ./internal/soak -run TestRecovery -first-server SEED -servers 1
//
// A seed fixes the limits, the arrivals and the faults, but not the library's
// jitter or the order of goroutines that wake together. To look into a failure,
// repeat its subtest with -count.
package soak
