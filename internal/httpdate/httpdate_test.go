package httpdate

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// FuzzParse holds the fast parser to the standard library's.
func FuzzParse(f *testing.F) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		date := []byte(time.Unix(rng.Int64N(1<<33), 0).UTC().Format(http.TimeFormat))
		f.Add(string(date))
		date[rng.IntN(len(date))] = "0369 :aJ"[rng.IntN(8)]
		f.Add(string(date))
	}
	f.Add("Sun, 29 Feb 2026 12:00:00 GMT")
	f.Add("Tue, 29 Feb 2028 12:00:00 GMT")
	f.Add("day, 01 Feb 2028 12:00:00 GMT")
	f.Add("Tue, 01 anF 2028 12:00:00 GMT")
	f.Fuzz(func(t *testing.T, s string) {
		want, err := time.Parse(http.TimeFormat, s)
		got, ok := Parse(s)
		if ok {
			require.NoError(t, err)
			require.Equal(t, want, got)
		} else {
			require.False(t, err == nil && want.Format(http.TimeFormat) == s, "a well-formed date was refused")
		}
	})
}
