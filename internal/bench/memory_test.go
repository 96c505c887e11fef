package bench

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// nearStart is how much more heap than at its start a transport may end with.
const nearStart = 1e6

// liveHeap returns the bytes that survive a collection.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func floodTable(t *testing.T, n int) string {
	byCredential := func(i int) *http.Request { return newGet(context.Background(), "/user", token(i)) }
	byPath := func(i int) *http.Request { return newGet(context.Background(), "/"+word(i)+"/list", token(0)) }

	out := newTable("Through one transport", "Start", "Peak", "Bytes for each", "After", "Within 1 MB of the start")
	for _, flood := range []struct {
		name    string
		of      workload
		request func(i int) *http.Request
	}{
		{"credentials, GitHub", githubGet, byCredential},
		{"paths, GitHub", githubGet, byPath},
		{"paths, Generic", genericGet, byPath},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := newCanned(githubHeaders)
			client := flood.of.open(t, base)
			call := func(i int) {
				if !fetch(client, flood.request(i)) {
					t.Fatalf("%s: call %d failed", flood.name, i)
				}
			}
			call(0)
			start, peak := liveHeap(), 0.0
			for i := 1; i <= n; i++ {
				call(i)
				if i%(n/2) == 0 {
					peak = max(peak, liveHeap())
				}
			}
			time.Sleep(2 * time.Hour)
			base.newHour()
			for i := range 600 {
				base.setDate()
				base.spend(i)
				call(0)
				time.Sleep(time.Second)
			}
			after := liveHeap()
			runtime.KeepAlive(client)
			out.row(grouped(n)+" "+flood.name, megabytes(start), megabytes(peak),
				grouped(int(max(peak-start, 0))/n), megabytes(after), verdict(after-start <= nearStart))
		})
	}
	return out.String()
}

// word spells a number in letters, so that a path with it does not pass for one with an id.
func word(i int) string {
	const consonants, vowels = "bdfghklmnprstvz", "aeiou"
	var w []byte
	for ; i > 0 || w == nil; i /= len(consonants) * len(vowels) {
		w = append(w, consonants[i%len(consonants)], vowels[i/len(consonants)%len(vowels)])
	}
	return string(w)
}

func megabytes(bytes float64) string { return fmt.Sprintf("%.1f MB", bytes/1e6) }

func keySizeTable(t *testing.T, n int) string {
	out := newTable(grouped(n)+" keys", "Bytes a key")
	for _, lib := range keyedLibraries {
		// Time stands still, so that no sweep slows the filling.
		synctest.Test(t, func(t *testing.T) {
			start := liveHeap()
			allow := lib.open(t, 1, month)
			for i := range n {
				allow(keyName(i))
			}
			size := (liveHeap() - start) / float64(n)
			require.False(t, allow(keyName(0)), "%s forgot a key", lib.name)
			out.row(titleOf(lib.name), fmt.Sprintf("%.0f", size))
		})
	}
	return out.String()
}
