package bench

import (
	"flag"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
	var jobs []loopbackJob
	for _, scale := range loopbackScales() {
		for _, job := range scale.jobs() {
			if !testing.Short() || job.Job.MaxLost == 0 {
				jobs = append(jobs, job)
			}
		}
	}
	players := generalClients()
	urls := startPrograms(t, jobs, len(players))

	results := make([][]*scoreboard.Result, len(jobs))
	for i := range results {
		results[i] = make([]*scoreboard.Result, len(players))
	}
	// Jobs mostly wait, so they all run at once, which t.Parallel would limit to the number of cores.
	var wg sync.WaitGroup
	for column, player := range players {
		wg.Go(func() {
			t.Run(player.name, func(t *testing.T) {
				var wg sync.WaitGroup
				for i, job := range jobs {
					wg.Go(func() {
						t.Run(job.Job.Name, func(t *testing.T) {
							time.Sleep(time.Duration(i) * stagger)
							results[i][column] = job.play(t, urls[job.program]+"/"+routeName(i, column), player)
						})
					})
				}
				wg.Wait()
			})
		})
		if player.name == ours {
			wg.Wait() // the others' bursts of retries would disturb the times that are asserted
		}
	}
	wg.Wait()

	rows := make([]row, len(jobs))
	for i, job := range jobs {
		rows[i].job = job.Job
		for column, r := range results[i] {
			if r != nil {
				fmt.Printf("%-16s %v\n", titleOf(players[column].name), r)
				rows[i].tallies = append(rows[i].tallies, tallyOf("", scoreboard.Runs{*r}))
			}
		}
	}
	if !testing.Short() {
		publishLimiters(t, "loopback", "Means over the scales, of one run each.", rows)
	}
}

func routeName(job, column int) string { return fmt.Sprintf("job%d-client%d", job, column) }

// startPrograms gives each client a route of its own for each job, and returns the programs' URLs.
func startPrograms(t *testing.T, jobs []loopbackJob, clients int) map[*program]string {
	routes := map[*program][]route{}
	for i, job := range jobs {
		for column := range clients {
			routes[job.program] = append(routes[job.program], job.route(routeName(i, column)))
		}
	}
	backend, urls := startBackend(t), map[*program]string{}
	for p := range routes {
		urls[p] = p.start(t, backend, routes[p])
	}
	return urls
}

func (j loopbackJob) play(t *testing.T, url string, player client) *scoreboard.Result {
	base := http.DefaultTransport.(*http.Transport).Clone()
	defer base.CloseIdleConnections()
	j.Patience = loopbackPatience
	j.URL = func(call int) string { return fmt.Sprintf("%s/items/%d?ms=%d", url, call+1, j.work.Milliseconds()) }
	result := j.Run(base, func(base http.RoundTripper) http.RoundTripper {
		return player.setups(unbriefed)[0].open(t, unbriefed, base)
	})
	switch {
	case testing.Short() && player.name == ours:
		assert.Zero(t, result.Lost, "%v", result)
	case player.name == ours:
		if err := result.Missed(); err != nil {
			t.Error(err)
		}
	case !testing.Short():
		assert.NotZero(t, result.Refused, "the limit does not bind, so the job tests nothing")
	}
	return &result
}
