package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/gregjones/httpcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/etag"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/providers"
)

const (
	crawlPages, pageSize, crawlWorkers = 80, 30, 20 // pages for each repository
	changedShare, crawlTarget          = 0.02, 0.03
)

// crawled is the labels of many repositories. Every tenth list ends on a full page.
type crawled struct {
	fakeserver.GitHubData
	lists [][]string
}

func label(repo, n, version int) string {
	return fmt.Sprintf(`{"id":%d,"name":"label %d of %d","description":"version %d"}`, n, n, repo, version)
}

func newCrawled(repos int) *crawled {
	d := &crawled{lists: make([][]string, repos)}
	for repo := range repos {
		for n := range crawlPages*pageSize - repo%10 {
			d.lists[repo] = append(d.lists[repo], label(repo, n, 1))
		}
	}
	d.publish()
	return d
}

func (d *crawled) publish() {
	for repo, list := range d.lists {
		d.SetList(fmt.Sprintf("/repos/o/r%d/labels", repo), list...)
	}
}

// change edits a share of the pages, and gives half of the full last pages a successor.
func (d *crawled) change(seed uint64) {
	pages := rand.New(rand.NewPCG(seed, 0)).Perm(len(d.lists) * crawlPages)
	for _, page := range pages[:int(changedShare*float64(len(pages)))] {
		repo, n := page/crawlPages, page%crawlPages*pageSize
		d.lists[repo][n] = label(repo, n, 2)
	}
	for repo := 0; repo < len(d.lists); repo += 20 {
		d.lists[repo] = append(d.lists[repo], label(repo, len(d.lists[repo]), 1))
	}
	d.publish()
}

// A reader returns the pages of one repository.
type reader func(t *testing.T, via http.RoundTripper, token string, repo int) []string

var nextPage = regexp.MustCompile(`<([^>]*)>; rel="next"`)

func readByLinks(t *testing.T, via http.RoundTripper, token string, repo int) (pages []string) {
	for link := []string{"", fmt.Sprintf("https://api.github.com/repos/o/r%d/labels", repo)}; link != nil; {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, link[1], nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := via.RoundTrip(req)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusOK, resp.StatusCode)
		pages, link = append(pages, string(body)), nextPage.FindStringSubmatch(resp.Header.Get("Link"))
	}
	return pages
}

func readByGoGitHub(t *testing.T, via http.RoundTripper, token string, repo int) (pages []string) {
	client, err := github.NewClient(github.WithTransport(via), github.WithAuthToken(token), github.WithDisableRateLimitCheck())
	require.NoError(t, err)
	for page := 1; page != 0; {
		labels, resp, err := client.Issues.ListLabels(t.Context(), "o", fmt.Sprint("r", repo), &github.ListOptions{Page: page})
		require.NoError(t, err)
		body, err := json.Marshal(labels)
		require.NoError(t, err)
		pages, page = append(pages, string(body)), resp.NextPage
	}
	return pages
}

func (read reader) all(t *testing.T, via http.RoundTripper, token string, repos int) [][]string {
	pages := make([][]string, repos)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range crawlWorkers {
		workers.Go(func() {
			for repo := int(next.Add(1)) - 1; repo < repos; repo = int(next.Add(1)) - 1 {
				pages[repo] = read(t, via, token, repo)
			}
		})
	}
	workers.Wait()
	return pages
}

// A cacher returns what starts a program, each time with the cache as the last left it.
type cacher func(t *testing.T, base http.RoundTripper, options ...throttle.Option) (start func() http.RoundTripper)

func forGitHub(t *testing.T, base http.RoundTripper, options ...throttle.Option) http.RoundTripper {
	transport, err := throttle.New(providers.GitHub(), append(options, throttle.WithBase(base), throttle.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	return transport
}

func withOurCache(t *testing.T, base http.RoundTripper, options ...throttle.Option) func() http.RoundTripper {
	path := t.TempDir()
	return func() http.RoundTripper {
		cache, err := etag.Dir(path, 1<<30)
		require.NoError(t, err)
		return forGitHub(t, base, append(options, throttle.WithCache(cache))...)
	}
}

// withHTTPCache has a throttle under it, or it would lose calls to the limits.
func withHTTPCache(t *testing.T, base http.RoundTripper, options ...throttle.Option) func() http.RoundTripper {
	cache := httpcache.NewMemoryCache()
	return func() http.RoundTripper {
		return &httpcache.Transport{Cache: cache, Transport: forGitHub(t, base, options...), MarkCachedResponses: true}
	}
}

type crawlJob struct {
	name    string
	read    reader
	token   string // of the second crawl
	options []throttle.Option
}

type crawlResult struct {
	first, second int64 // the quota spent
	wrong         int   // pages that are missing, or differ from an uncached crawl's
	took          time.Duration
}

func (r crawlResult) share() float64 { return float64(r.second) / float64(r.first) }

func (r crawlResult) String() string {
	return fmt.Sprintf("%.1f %% / %d / %.0f min", 100*r.share(), r.wrong, r.took.Minutes())
}

func (job crawlJob) play(t *testing.T, repos int, cached cacher) (r crawlResult) {
	synctest.Test(t, func(t *testing.T) {
		data := newCrawled(repos)
		fake, err := fakeserver.New(fakeserver.GitHub{}, fakeserver.WithHandler(data), fakeserver.WithLatency(50*time.Millisecond))
		require.NoError(t, err)
		var spent atomic.Int64
		start := cached(t, roundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := fake.RoundTrip(req)
			if err == nil && resp.StatusCode != http.StatusNotModified {
				spent.Add(1)
			}
			return resp, err
		}), job.options...)

		job.read.all(t, start(), "first", repos)
		r.first = spent.Swap(0)
		time.Sleep(2 * time.Hour)
		data.change(*firstSeed)
		began := time.Now()
		got := job.read.all(t, start(), job.token, repos)
		r.second, r.took = spent.Load(), time.Since(began)

		for repo, pages := range job.read.all(t, forGitHub(t, fake), "uncached", repos) {
			for i, page := range pages {
				if i >= len(got[repo]) || got[repo][i] != page {
					r.wrong++
				}
			}
		}
	})
	return r
}

// TestCrawl makes the table of second crawls in docs/scoreboard.md, and holds throttle to its target.
func TestCrawl(t *testing.T) {
	repos := sized(100, 10)
	table := newTable("Second crawl", ours, "gregjones/httpcache", "Target")
	for _, job := range []crawlJob{
		{"After a restart", readByLinks, "first", nil},
		{"And a change of token", readByLinks, "second", nil},
		{"Through go-github, after a restart", readByGoGitHub, "first", nil},
		{"Through go-github, with a new token", readByGoGitHub, "second", nil},
		{"After a restart, with `WithSpread`", readByLinks, "first", []throttle.Option{throttle.WithSpread()}},
	} {
		result, peer := job.play(t, repos, withOurCache), job.play(t, repos, withHTTPCache)
		met := result.share() <= crawlTarget && result.wrong == 0
		assert.True(t, met, "%s: %v", job.name, result)
		table.row(job.name, result.String(), peer.String(), verdict(met))
	}
	publish(t, "scoreboard.md", "crawl", fmt.Sprintf("%s pages, seed %d.\n\n%s", grouped(repos*crawlPages), *firstSeed, table))
}
