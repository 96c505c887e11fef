package bench

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/scoreboard"
)

var loopback = flag.Bool("loopback", false, "play nginx, Traefik and express-rate-limit; make loopback installs them and sets this")

const (
	loopbackPatience = 5 * time.Minute
	stagger          = 150 * time.Millisecond // between starts, so that one job's first burst does not delay another's
)

// TestLoopback holds throttle to its targets behind servers that others wrote, in real time.
// With -short it asserts only that no call is lost, which holds however busy the machine is.
func TestLoopback(t *testing.T) {
	if !*loopback {
		t.Skip("run by make loopback")
	}
	var first, all []row
	var delay time.Duration
	for i, scale := range loopbackScales() {
		t.Run(scale.String(), func(t *testing.T) {
			m := newMatch(t, scale)
			// All clients at once would measure the machine. The others are slow, so by default they play one scale.
			m.play(t, isOurs)
			if i == 0 || *peers {
				m.play(t, func(c client) bool { return !isOurs(c) })
			}
			all, delay = append(all, m.rows...), max(delay, m.delay)
			if i == 0 {
				first = m.rows
			}
		})
	}
	total := totalOf(all)
	if testing.Short() || total.runs == 0 {
		return
	}
	overall := fmt.Sprintf("Over all scales, throttle met the target in %d of %d jobs. Beside the jobs, nine in ten requests to a\n"+
		"route with no limit took under %d ms, on\n%s.", total.met, total.runs, delay.Milliseconds()+1, hardware())
	fmt.Println(overall)
	publishLimiters(t, "loopback", "One run of each job, at the first scale. "+overall, first)
}

// A match is the jobs of one scale, with the programs running. Each client has its own route for each job.
type match struct {
	jobs    []loopbackJob
	players []client
	urls    map[*program]string
	rows    []row
	delay   time.Duration // the worst that probe has found
}

func newMatch(t *testing.T, scale loopbackScale) *match {
	m := &match{jobs: scale.jobs(), players: generalClients(), urls: map[*program]string{}}
	if testing.Short() {
		m.jobs = slices.DeleteFunc(m.jobs, func(j loopbackJob) bool { return j.Job.MaxLost > 0 })
	}
	routes := map[*program][]route{}
	for i, job := range m.jobs {
		m.rows = append(m.rows, row{job.Job, make([]*tally, len(m.players))})
		for _, player := range m.players {
			routes[job.program] = append(routes[job.program], job.route(routeName(i, player)))
		}
	}
	backend := startBackend(t)
	for p := range routes {
		m.urls[p] = p.start(t, backend, routes[p])
	}
	return m
}

func isOurs(c client) bool { return c.name == ours }

func routeName(job int, player client) string { return fmt.Sprintf("job%d-%s", job, player.name) }

// play runs all jobs at once. They mostly wait, and t.Parallel would allow only one for each core.
func (m *match) play(t *testing.T, plays func(client) bool) {
	ctx, stop := context.WithCancel(t.Context())
	delay := make(chan time.Duration)
	go func() { delay <- probe(ctx, m.urls[nginx]+"/ready") }()

	var wg sync.WaitGroup
	for i, job := range m.jobs {
		for column, player := range m.players {
			if !plays(player) {
				continue
			}
			wg.Go(func() {
				t.Run(job.Job.Row+"/"+player.name, func(t *testing.T) {
					time.Sleep(time.Duration(i) * stagger)
					result := job.play(t, m.urls[job.program]+"/"+routeName(i, player), player)
					fmt.Printf("%-16s %v\n", player.name, result)
					m.rows[i].tallies[column] = tallyOf("", scoreboard.Runs{result})
					judge(t, player, result)
				})
			})
		}
	}
	wg.Wait()
	stop()
	m.delay = max(m.delay, <-delay)
}

// probe returns the time within which nine in ten requests are answered, which shows how busy the machine is.
func probe(ctx context.Context, url string) time.Duration {
	var times []time.Duration
	for len(times) == 0 || ctx.Err() == nil {
		began := time.Now()
		answers(url)
		times = append(times, time.Since(began))
		time.Sleep(100 * time.Millisecond)
	}
	slices.Sort(times)
	return times[len(times)*9/10]
}

func (j loopbackJob) play(t *testing.T, url string, player client) scoreboard.Result {
	base := &http.Transport{MaxIdleConnsPerHost: j.Workers} // opening connections would take most of the processor
	defer base.CloseIdleConnections()
	j.Patience = loopbackPatience
	j.URL = func(call int) string { return fmt.Sprintf("%s/items/%d?ms=%d", url, call+1, j.work.Milliseconds()) }
	return j.Run(base, func(base http.RoundTripper) http.RoundTripper {
		return player.setups(unbriefed)[0].open(t, unbriefed, base)
	})
}

func judge(t *testing.T, player client, result scoreboard.Result) {
	switch {
	case isOurs(player) && testing.Short():
		assert.Zero(t, result.Lost, "%v", result)
	case isOurs(player):
		require.NoError(t, result.Missed())
	case !testing.Short():
		assert.NotZero(t, result.Refused, "the limit does not bind, so the job tests nothing")
	}
}
