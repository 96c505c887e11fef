package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/quota"
)

func replay(input string, args ...string) (string, error) {
	var out strings.Builder
	err := run(append([]string{"-"}, args...), strings.NewReader(input), &out, io.Discard)
	return out.String(), err
}

func cellsOf(table, label string) []string {
	_, rest, _ := strings.Cut(table, label)
	rest, _, _ = strings.Cut(rest, "\n")
	return strings.Fields(rest)
}

func TestSampleIsAsDocumented(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run([]string{"-limit", "5/s", "testdata/calls.csv"}, nil, &out, io.Discard))
	page, err := os.ReadFile("../../docs/algorithms.md")
	require.NoError(t, err)
	assert.Contains(t, string(page), out.String())
}

func TestKnownAnswer(t *testing.T) {
	input := strings.Repeat("900\n", 5) + strings.Repeat("1000\n", 5)
	out, err := replay(input, "-unit", "ms", "-limit", "5 per second")
	require.NoError(t, err)
	assert.Equal(t, []string{"5", "10", "5", "5"}, cellsOf(out, "allowed"))
	assert.Equal(t, []string{"5", "0", "5", "5"}, cellsOf(out, "refused"))
	assert.Equal(t, []string{"5", "0", "5", "5"}, cellsOf(out, "waited"))
	assert.Equal(t, []string{"500ms", "0s", "900ms", "600ms"}, cellsOf(out, "mean wait"))
	assert.Equal(t, []string{"900ms", "0s", "900ms", "1s"}, cellsOf(out, "longest wait"))

	out, err = replay(input, "-unit", "ms", "-limit", "5/s burst 1", "-limit", "7/h")
	require.NoError(t, err)
	assert.Equal(t, []string{"1", "7", "5", "5"}, cellsOf(out, "allowed"))
}

func TestWaitsAreThoseOfALimiter(t *testing.T) {
	c, err := newComparison([]quota.Limit{quota.SlidingLog(5, time.Second), quota.SlidingLog(12, 5*time.Second).PerCall()})
	require.NoError(t, err)
	for _, trial := range c.trials {
		synctest.Test(t, func(t *testing.T) {
			// The real limiter must be made on the bubble's clock.
			twin, err := newTrial(trial.name, trial.rules[0].Algorithm, c.limits)
			require.NoError(t, err)
			for i := range 40 {
				next := call{at: time.Now(), key: fmt.Sprint(i % 2), cost: 1 + i%3}
				want := trial.wait(next)
				go func() {
					assert.NoError(t, twin.limiter.Wait(t.Context(), next.key, next.cost))
					assert.Equal(t, want, time.Since(next.at), "%s, call %d", trial.name, i)
				}()
				time.Sleep(70 * time.Millisecond)
			}
			time.Sleep(time.Minute)
		})
	}
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func read(t *testing.T, input string, args ...string) (calls []call) {
	t.Helper()
	s, err := parseArgs(append(args, "-"), io.Discard)
	require.NoError(t, err)
	require.NoError(t, readCalls(iotest.OneByteReader(strings.NewReader(input)), s, io.Discard, func(c call) error {
		calls = append(calls, call{at: c.at.UTC(), key: c.key, cost: c.cost})
		return nil
	}), "%q", input)
	return calls
}

func TestFilesAsPeopleExportThem(t *testing.T) {
	const plain = "time,key,cost\n2025-03-14T09:30:00.5Z,zoë😀,2\n"
	want := []call{{at: time.Date(2025, 3, 14, 9, 30, 0, 5e8, time.UTC), key: "zoë😀", cost: 2}}
	for input, args := range map[string][]string{
		plain:                                        nil,
		"\ufeff" + plain + ",,\n\n":                  nil,
		strings.ReplaceAll(plain, "\n", "\r\n"):      nil,
		strings.ReplaceAll(plain, "\n", "\r"):        nil,
		asUTF16(binary.LittleEndian, "\ufeff"+plain): nil,
		asUTF16(binary.BigEndian, "\ufeff"+plain):    nil,
		"Calls by time\nExported 2025-03-15\n\n# note\n" + plain + "time,key,cost\n": nil,

		"sep=;\nCost;Status;User ID;Time (ms)\n2,0;200;zoë😀;1.741.944.600.500\n":             nil,
		"Date\tTime\tTenant\tTokens\n14.03.2025\t09:30:00,5\tzoë😀\t2E+00\n":                  nil,
		"| ts | key | cost |\n|---|---|---|\n| 1741944600.5 | zoë😀 | 2 |\n":                  nil,
		`"time", "key", "cost", "note"` + "\n\"1741944600.5\", \"zoë😀\", 2, \"a,\n\"\"b\"\n": nil,
		"1741944600500000,zoë😀,2":                                        nil,
		"when,who,how many\n1741944600.5,zoë😀,2":                         nil,
		"2025-03-14  10:30:00.5 +0100   zoë😀 2\n":                        nil,
		"3/14/2025 9:30:00.5 am,zoë😀,2\n":                                nil,
		"n,who,when\n2,zoë😀,1741944600.5\n":                              {"-time", "when", "-key", "who", "-cost", "1"},
		"45730.39583912037,zoë😀,2\n":                                     {"-unit", "days"},
		"09h30m00.5 14.03.25,zoë😀,2\n":                                   {"-layout", "15h04m05 02.01.06"},
		`zoë😀 - - [14/Mar/2025:09:30:00.5 +0000] "GET / HTTP/1.1" 200 2`: {"-time", "4", "-key", "1", "-cost", "7"},
	} {
		assert.Equal(t, want, read(t, input, args...), "%q", input)
	}
}

func TestSpellingsOfATime(t *testing.T) {
	for _, text := range []string{
		"1741944600", "1741944600000", "1741944600000000000", "1.7419446E+09", "1,741,944,600", "1 741 944 600,0",
		"2025-03-14 09:30", "2025-03-14t09:30:00z", "2025-03-14 04:30:00-05", "2025-03-14 09:30:00 UTC",
		"2025-03-14 10:30:00 +0100 CET m=+0.1", "Fri, 14 Mar 2025 09:30:00 GMT", "March 14, 2025, 9:30\u202fAM",
		"14/03/2025 09:30", "20250314T093000Z", "20250314093000",
	} {
		got, err := new(timeParser).parse(text)
		require.NoError(t, err)
		assert.Equal(t, time.Unix(1741944600, 0).UTC(), got.UTC(), text)
	}
}

func TestUnreadableLinesAreNamed(t *testing.T) {
	for input, want := range map[string]string{
		"":                                     "no calls",
		"time,key\n":                           "no calls",
		"PK\x03\x04":                           "line 1: the file is compressed or a workbook",
		asUTF16(binary.BigEndian, "time\n1\n"): "line 1: the file is binary, or UTF-16 without a byte order mark",
		"a,b\nc,d\n":                           "line 1: no column of times",
		"time\n1\n\nsoon\n":                    `line 4: cannot read the time "soon"`,
		"n/a,k,1\n2,k,1\n":                     `line 1: cannot read the time "n/a"`,
		"1,k,1\n#REF!,k,1\n":                   `line 2: cannot read the time "#REF!"`,
		"2025-13-45 09:30:00\n1\n":             "line 1: cannot read the time",
		"time\n03/04/2025 09:30\n":             "line 2: cannot read the time \"03/04/2025 09:30\": day or month",
		"14/03/2025 09:30\n03/15/2025 09:30\n": "line 2: cannot read the time",
		"time\n2025-03-14 09:30:00 EST\n":      "line 2: cannot read the time",
		"45730.5\n":                            "-unit days",
		"1741944600\n1741944600000\n":          "line 2: cannot read the time",
		"1,k,-1\n":                             `line 1: cannot read the cost "-1"`,
		"1,k,1.5\n":                            `line 1: cannot read the cost "1.5"`,
		"1;k;1,000\n":                          "could be a decimal point",
		"time,cost\n1,1,200\n":                 "line 2: it has 3 cells",
		"1,k\n2,\"k\n3,k\n":                    "line 2: a quotation mark is not closed",
		"1\n" + strings.Repeat("2", maxLine+1): "line 2: it is longer",
	} {
		_, err := replay(input)
		require.ErrorContains(t, err, want, "%.60q", input)
	}
}

func TestBadArguments(t *testing.T) {
	_, err := replay("1\n", "-limit", "3 concurrent")
	require.ErrorContains(t, err, "no period")
	_, err = replay("time\n1\n", "-key", "shop")
	require.ErrorContains(t, err, `no column "shop"`)
	for _, args := range [][]string{{"-limit", "fast"}, {"-unit", "weeks"}, {"second.csv"}} {
		_, err = replay("1\n", args...)
		require.ErrorIs(t, err, errUsage)
	}
}

func TestSorterHoldsABoundedPart(t *testing.T) {
	var got []int64
	s := sorter{window: 3, next: func(c call) error { got = append(got, c.at.Unix()); return nil }}
	for i, at := range []int64{4, 1, 2, 3, 8, 5, 7, 6, 10, 9} {
		require.NoError(t, s.add(call{line: i + 1, at: time.Unix(at, 0)}))
		assert.Less(t, len(s.held), 6)
	}
	require.ErrorContains(t, s.add(call{line: 11, at: time.Unix(2, 0)}), "line 11")
	require.NoError(t, s.flush())
	assert.Len(t, got, 10)
	assert.True(t, slices.IsSorted(got))
}

func TestMemoryFollowsTheActiveKeys(t *testing.T) {
	c, err := newComparison([]quota.Limit{quota.SlidingLog(1, time.Second)})
	require.NoError(t, err)
	for i := range int64(4000) {
		require.NoError(t, c.add(call{at: time.Unix(i, 0), key: fmt.Sprint(i), cost: 1}))
	}
	for _, trial := range c.trials {
		assert.LessOrEqual(t, len(trial.queues)+trial.limiter.Stats().Keys, 1100, trial.name)
	}
}
