package providers_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const shopifyURL = "POST https://shop.myshopify.com/admin/api/2026-01/graphql.json"

// shop is Shopify's GraphQL API. A request's body gives the points that it asks for,
// and those that it uses.
type shop struct {
	bucket
	data    string
	refused int
}

func (s *shop) serve(_ *http.Request, body string) (int, string, []string) {
	var requested, actual float64
	_, _ = fmt.Sscanf(body, `{"query":"%g %g"}`, &requested, &actual)
	start, charged := `"data":{"products":"`+s.data+`"}`, fmt.Sprint(actual)
	if s.level() < requested || !s.take(actual) {
		start, charged = `"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]`, "null"
		s.refused++
	}
	return http.StatusOK, fmt.Sprintf(`{%s,"extensions":{"cost":{"requestedQueryCost":%g,"actualQueryCost":%s,"throttleStatus":`+
		`{"maximumAvailable":%.1f,"currentlyAvailable":%d,"restoreRate":%.1f}}}}`, start, requested, charged, s.size, int(s.level()), s.perSecond), nil
}

func TestShopifyGraphQLIsPacedByPoints(t *testing.T) {
	type cost struct{ requested, actual float64 }
	for _, c := range []struct {
		name           string
		rate           float64
		calls, workers int
		costs          []cost
		data           int
	}{
		{"cost after 40 KB", 100, 100, 20, []cost{{100, 100}}, 40 << 10},
		{"cheap", 100, 600, 50, []cost{{11, 11}}, 0},
		{"dear", 100, 60, 300, []cost{{950, 950}}, 0},
		{"mostly refunded", 100, 300, 50, []cost{{750, 40}}, 0},
		{"half refunded", 50, 200, 5, []cost{{202, 101}}, 0},
		{"Plus", 1000, 400, 300, []cost{{500, 300}}, 0},
		{"mixed", 200, 400, 30, []cost{{12, 10}, {600, 250}, {52, 30}, {10, 10}, {150, 150}}, 0},
		{"rarely dear", 100, 400, 30, append(slices.Repeat([]cost{{10, 10}}, 9), cost{900, 700}), 0},
	} {
		scenario(t, c.name, func(t *testing.T) {
			// Only its reply tells what a query costs, so where costs differ, the order in
			// which they happen to come decides much of one run.
			runs, mostRefused := 1.0, 0.04
			if len(c.costs) > 1 {
				runs, mostRefused = 10, 0.05
			}
			var points, meanPace, meanRefused float64
			for i := range c.calls {
				points += c.costs[i%len(c.costs)].actual
			}
			for range int(runs) {
				s := &shop{bucket: bucket{size: 20 * c.rate, perSecond: c.rate}, data: strings.Repeat("x", c.data)}
				client := autoClient(t, &upstream{serve: s.serve})
				took := client.batch(c.calls, c.workers, func(i int) result {
					cost := c.costs[i%len(c.costs)]
					got := client.do(shopifyURL, fmt.Sprintf(`{"query":"%g %g"}`, cost.requested, cost.actual), "X-Shopify-Access-Token: a")
					assert.Greater(t, len(got.body), c.data)
					return got
				})
				meanPace += pace(s.best(points), took) / runs
				meanRefused += float64(s.refused) / float64(c.calls) / runs
			}
			assert.Greater(t, meanPace, 0.85)
			assert.LessOrEqual(t, meanRefused, mostRefused)
		})
	}
}
