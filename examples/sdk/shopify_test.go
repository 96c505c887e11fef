package sdk_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

// store has five pages of 250 products for any search. A page needs 252 points and
// costs 200, from a bucket of 2,000 that regains 100 a second.
type store struct {
	mu      sync.Mutex
	spent   float64
	at      time.Time
	refused int
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Variables struct{ After string } }
	_ = json.NewDecoder(r.Body).Decode(&request) // a bad one gets the first page
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spent, s.at = max(s.spent-100*time.Since(s.at).Seconds(), 0), time.Now()

	result, cost := `"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]`, "null"
	if s.spent+252 > 2000 {
		s.refused++
	} else {
		product, cursor := `{"title":"`+strings.Repeat("x", 150)+`"}`, request.Variables.After+"+"
		result, cost = fmt.Sprintf(`"data":{"products":{"nodes":[%s],"pageInfo":{"hasNextPage":%t,"endCursor":%q}}}`,
			strings.Repeat(product+",", 249)+product, len(cursor) < 5, cursor), "200"
		s.spent += 200
	}
	fmt.Fprintf(w, `{%s,"extensions":{"cost":{"requestedQueryCost":252,"actualQueryCost":%s,"throttleStatus":`+
		`{"maximumAvailable":2000.0,"currentlyAvailable":%d,"restoreRate":100.0}}}}`, result, cost, int(2000-s.spent))
}

func TestShopify(t *testing.T) {
	run(t, "searches at once", func(t *testing.T) {
		s, start := new(store), time.Now()
		shop, err := sdk.NewShop("acme", "token", throttle.WithBase(newFake(t, fakeserver.Generic{}, fakeserver.WithHandler(s))))
		require.NoError(t, err)

		inParallel(t, 20, func(i int) error {
			titles, err := shop.Titles(t.Context(), fmt.Sprint("vendor:", i))
			assert.Len(t, titles, 5*250)
			return err
		})
		assert.InDelta(t, 180, time.Since(start).Seconds(), 18, "20,000 points, of which 2,000 are there at the start")
		assert.LessOrEqual(t, s.refused, 3)
	})
}
