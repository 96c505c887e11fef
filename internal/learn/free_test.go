package learn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/learn"
)

var conditional = learn.Load{Calls: 1, Cost: 1, Output: 1, Conditional: 1}

// crawler spreads an hourly quota of 3,600, so a call that is charged takes a second.
type crawler struct {
	*caller
	remaining, resetAt int64
}

func newCrawler() *crawler {
	c := &crawler{caller: callerWith(learn.Config{Spread: true, Trusted: true}), remaining: 3600}
	c.resetAt = c.now + int64(time.Hour)
	c.crawl(2, 1, oneCall, false)
	return c
}

// crawl makes rounds of so many calls together, and returns the seconds that they took.
func (c *crawler) crawl(rounds, together int, load learn.Load, free bool) float64 {
	began := c.now
	for range rounds {
		var out []learn.Ticket
		for range together {
			c.waitFor(load)
			out = append(out, c.Start(c.now, c.now, load))
		}
		for _, ticket := range out {
			if !free {
				c.remaining--
			}
			reply := left(c.remaining, 3600, time.Duration(c.resetAt-c.now))
			reply.Free = free
			c.Finish(c.now, ticket, &reply)
		}
	}
	return time.Duration(c.now - began).Seconds()
}

func TestFreeCallsAreNotSpaced(t *testing.T) {
	c := newCrawler()
	assert.InDelta(t, 1, c.crawl(10, 1, conditional, true), 0.1, "but for the first")
	assert.Zero(t, c.crawl(100, 10, conditional, true))
	assert.InDelta(t, 9, c.crawl(10, 1, oneCall, false), 0.1, "they leave others neither a wait nor a lead")
	assert.Equal(t, "3600 until the reset", c.Beliefs(c.now)[0].What)
}

func TestTheLeadIsAsManyCallsAsWereFree(t *testing.T) {
	c := newCrawler()
	c.crawl(20, 1, conditional, true)
	out := c.burst(conditional)
	assert.InDelta(t, 20, len(out), 1)
	for _, ticket := range out {
		c.Abandon(ticket)
	}
	assert.Len(t, c.burst(conditional), len(out), "calls that never left give it back")
}

func TestConditionalCallsThatAreChargedFallBackToTheSpacing(t *testing.T) {
	c := newCrawler()
	c.crawl(500, 1, conditional, true)
	assert.InDelta(t, 100, c.crawl(100, 1, conditional, false), 2)
}

func TestFreeRepliesShowWhatOthersSpend(t *testing.T) {
	c := newCrawler()
	for range 10 {
		c.remaining -= 5
		c.crawl(1, 1, conditional, true)
	}
	assert.Equal(t, "3600 until the reset, 6 % of it ours", c.Beliefs(c.now)[0].What)
}
