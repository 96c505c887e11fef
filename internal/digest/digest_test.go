package digest_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/digest"
)

type book struct {
	*digest.Digest[string, int]
	mu        sync.Mutex
	passed    int
	summaries []digest.Summary[int]
}

func newBook() *book {
	b := new(book)
	b.Digest = digest.New[string](func(s digest.Summary[int]) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.summaries = append(b.summaries, s)
	})
	return b
}

func (b *book) offer(kind string, n int, gap time.Duration) {
	for i := range n {
		if b.Admit(kind, i, time.Duration(i%50)) {
			b.passed++
		}
		time.Sleep(gap)
	}
}

func (b *book) told() []digest.Summary[int] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.summaries
}

func TestABurstIsSummedUpOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBook()
		b.offer("a", 70, 0)
		b.offer("b", 1, 0)
		assert.Equal(t, digest.Burst+1, b.passed, "each kind has its own allowance")
		time.Sleep(time.Hour)
		assert.Equal(t, []digest.Summary[int]{{Count: 60, Over: 10 * time.Second, Heaviest: 49}}, b.told())
		assert.True(t, b.Admit("a", 0, 0), "after the load, lines pass again")
	})
}

func TestRareLinesAllPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBook()
		b.offer("a", 500, 11*time.Second)
		assert.Equal(t, 500, b.passed)
		assert.Empty(t, b.told())
	})
}

func TestAnHourOfLoadTakesALineAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBook()
		b.offer("a", 7200, 500*time.Millisecond)
		b.Flush()
		total := b.passed
		for _, s := range b.told() {
			total += s.Count
		}
		assert.Equal(t, 7200, total)
		assert.InDelta(t, 60, len(b.told()), 3)
		assert.Equal(t, digest.Burst, b.passed)
	})
}
