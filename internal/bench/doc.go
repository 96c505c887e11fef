// Package bench compares throttle with other libraries, and writes the figures
// of docs/speed.md and docs/scoreboard.md. It is a module of its own, so that
// those libraries stay out of throttle's go.mod, and it consists of tests,
// because only tests have virtual time.
//
//	go test -run TestSpeed -write -timeout 30m
//	make -C ../.. scoreboard-page
//
// Without -write, the tests run at a small size and change no file.
package bench
