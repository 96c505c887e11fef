package quota_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

// usedParser has read enough copies of h to look its headers up.
func usedParser(h http.Header) *quota.Parser {
	p := new(quota.Parser)
	for range 17 {
		parseWith(p, h)
	}
	return p
}

func parseWith(p *quota.Parser, h http.Header) (r quota.Report) {
	p.Parse(&r, h, now)
	return r
}

func TestParserAgreesWithParse(t *testing.T) {
	samples := slices.Collect(maps.Keys(waits))
	for _, d := range dialects {
		samples = append(samples, d.headers)
	}
	usual := headersOf(ordinaryHeaders)
	for _, sample := range samples {
		p, h := usedParser(usual), headersOf(ordinaryHeaders+sample)
		require.Equal(t, parse(h), parseWith(p, h), "headers that are new: %s", sample)
		require.Equal(t, parse(h), parseWith(p, h), "headers that it has met: %s", sample)
		require.Equal(t, parse(usual), parseWith(p, usual), "headers that are gone: %s", sample)
	}
}

func TestParserFindsAHeaderThatTakesAnothersPlace(t *testing.T) {
	usual := headersOf(ordinaryHeaders)
	for name, overlooked := range map[string]int{"Retry-After": 0, "Age": 0, "X-From-Cache": 0, "X-Ratelimit-Remaining": 16} {
		p, h := usedParser(usual), maps.Clone(usual)
		delete(h, "Etag")
		h.Set(name, "5")
		for range overlooked {
			assert.Equal(t, parse(usual), parseWith(p, h), name)
		}
		for range 40 { // and it is not forgotten
			assert.Equal(t, parse(h), parseWith(p, h), name)
			parseWith(p, usual)
		}
	}
}

func TestParserConcurrentlyWithEverNewNames(t *testing.T) {
	var p quota.Parser
	var wg sync.WaitGroup
	for g := range 4 {
		wg.Go(func() {
			for i := range 200 {
				h := headersOf(ordinaryHeaders + fmt.Sprintf("X-Ratelimit-Remaining-Q%d: 1", g*100+i/4))
				assert.Equal(t, parse(h), parseWith(&p, h))
			}
		})
	}
	wg.Wait()
}

func BenchmarkParser(b *testing.B) {
	for _, reply := range replies {
		b.Run(reply.name, func(b *testing.B) {
			b.ReportAllocs()
			var p quota.Parser
			var r quota.Report
			for b.Loop() {
				p.Parse(&r, reply.header, now)
			}
		})
	}
}
