package shard

import (
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestScheduleSweepsEachShardOnceAPeriod(t *testing.T) {
	var s Schedule
	var swept [Count]int
	run := func(from, to, by time.Duration) {
		swept = [Count]int{}
		for now := from; now < to; now += by {
			s.Sweep(int64(now), func(i int) { swept[i]++ })
		}
	}
	assert.False(t, s.Started())
	run(0, 3*Period, 10*time.Millisecond)
	assert.True(t, s.Started())
	for i := range swept {
		assert.Equal(t, 3, swept[i], "shard %d", i)
	}

	run(time.Hour, time.Hour+1, 1)
	assert.Contains(t, swept, 0, "one call does not pay for a whole round")
	run(2*time.Hour, 2*time.Hour+Count/catchUp, 1)
	assert.NotContains(t, swept, 0, "a few calls do")
}

func TestMapGivesMemoryBack(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var m Map[int, int]
	empty := heap()
	for i := range 100_000 {
		m.Put(i, -i)
	}
	full := heap()
	m.Sweep(func(value int) bool { return value != -7 })
	assert.Less(t, heap()-empty, (full-empty)/10)
	assert.Equal(t, map[int]int{7: -7}, maps.Collect(m.All()))
}

func TestMapHoldsTheSameWhetherSmallOrLarge(t *testing.T) {
	for size := range 3 * fewEntries {
		var m Map[int, int]
		want := map[int]int{}
		for i := range size {
			m.Put(i, i+1)
			want[i] = i + 1
		}
		for _, every := range []int{5, 2, 1} {
			assert.Equal(t, want, maps.Collect(m.All()))
			assert.Equal(t, len(want), m.Len())
			for i := range size + 1 {
				assert.Equal(t, want[i], m.Get(i))
			}
			m.Sweep(func(v int) bool { return v%every == 0 })
			maps.DeleteFunc(want, func(_, v int) bool { return v%every == 0 })
		}
		assert.Zero(t, m.Len())
	}
}
