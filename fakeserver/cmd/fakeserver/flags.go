package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/fakeserver"
)

var personas = map[string]fakeserver.Persona{
	"generic":        fakeserver.Generic{},
	"github":         fakeserver.GitHub{},
	"stripe":         fakeserver.Stripe{},
	"stripe-windows": fakeserver.Stripe{FixedWindows: true},
	"openai":         fakeserver.OpenAI{},
	"azure":          fakeserver.OpenAI{Azure: true},
	"anthropic":      fakeserver.Anthropic{},
	"discord":        fakeserver.Discord{},
	"slack":          fakeserver.Slack{},
}

var windows = map[string]func(int, time.Duration) fakeserver.Limit{
	"window":   fakeserver.FixedWindow,
	"anchored": fakeserver.AnchoredWindow,
	"log":      fakeserver.SlidingLog,
	"counter":  fakeserver.SlidingCounter,
}

const limitForms = "bucket:N/PERIOD[:BURST], window:N/PERIOD, anchored:N/PERIOD, log:N/PERIOD, counter:N/PERIOD or concurrency:N"

type settings struct {
	addr    string
	persona fakeserver.Persona
	options []fakeserver.Option
}

// parseFlags writes to out only when asked for help.
func parseFlags(args []string, out io.Writer) (settings, error) {
	var s settings
	var limits []fakeserver.Limit
	names := strings.Join(slices.Sorted(maps.Keys(personas)), ", ")

	fs := flag.NewFlagSet("fakeserver", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.StringVar(&s.addr, "addr", "127.0.0.1:8080", "`address` to listen on; port 0 picks a free one")
	name := fs.String("persona", "generic", "`API` to imitate: "+names)
	dialect := fs.String("dialect", "", "quota `headers` of the generic persona (default x-ratelimit)")
	latency := fs.Duration("latency", 0, "mean time of a trip, each way")
	skew := fs.Duration("skew", 0, "how far the server's clock is ahead")
	seed := fs.Uint64("seed", 0, "seed of the latency")
	failEvery := fs.Int("fail-every", 0, "answer each `Nth` request with a 503")
	fs.Func("limit", "`[NAME=]LIMIT`, repeatable: "+limitForms+" (generic's default window:60/1m)", func(text string) error {
		limit, err := parseLimit(text)
		limits = append(limits, limit)
		return err
	})
	fs.Func("spent", "`[NAME=]N` units already spent at the start", func(text string) error {
		name, count := cutName(text)
		n, err := strconv.Atoi(count)
		s.options = append(s.options, fakeserver.WithSpent(name, n))
		return err
	})
	fs.Func("rival", "`[NAME=]N/PERIOD` that another program spends", func(text string) error {
		name, rate := cutName(text)
		n, per, err := parseRate(rate)
		s.options = append(s.options, fakeserver.WithRival(name, n, per))
		return err
	})
	err := fs.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fs.SetOutput(out)
		fs.Usage()
	}

	s.persona = personas[*name]
	switch {
	case err != nil:
		return s, err
	case fs.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q: see -help", fs.Arg(0))
	case *failEvery < 0:
		return s, errors.New("-fail-every is negative")
	case s.persona == nil:
		return s, fmt.Errorf("unknown persona %q: use one of %s", *name, names)
	case *name == "generic":
		if limits == nil {
			limits = append(limits, fakeserver.FixedWindow(60, time.Minute))
		}
		s.persona = fakeserver.Generic{Dialect: fakeserver.Dialect(*dialect), Limits: limits}
	case *dialect != "":
		return s, errors.New("-dialect is only for the generic persona")
	}
	s.options = append(s.options,
		fakeserver.WithLimits(limits...), fakeserver.WithRecordSize(0),
		fakeserver.WithLatency(*latency), fakeserver.WithSeed(*seed), fakeserver.WithClockSkew(*skew),
		fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Every(*failEvery), Status: http.StatusServiceUnavailable}),
	)
	return s, nil
}

func cutName(text string) (name, rest string) {
	if name, rest, ok := strings.Cut(text, "="); ok {
		return name, rest
	}
	return fakeserver.DefaultLimit, text
}

func parseLimit(text string) (fakeserver.Limit, error) {
	name, text := cutName(text)
	switch f := strings.Split(text, ":"); {
	case len(f) == 2 && f[0] == "concurrency":
		n, err := strconv.Atoi(f[1])
		return fakeserver.Concurrency(n).Named(name), err
	case len(f) == 2 && windows[f[0]] != nil:
		n, per, err := parseRate(f[1])
		return windows[f[0]](n, per).Named(name), err
	case (len(f) == 2 || len(f) == 3) && f[0] == "bucket":
		n, per, err := parseRate(f[1])
		burst := n
		if len(f) == 3 && err == nil {
			burst, err = strconv.Atoi(f[2])
		}
		return fakeserver.TokenBucket(n, per, burst).Named(name), err
	}
	return fakeserver.Limit{}, errors.New("want " + limitForms)
}

// parseRate reads "100/1m", and "100/m" too.
func parseRate(text string) (n int, per time.Duration, err error) {
	count, period, _ := strings.Cut(text, "/")
	if slices.Contains([]string{"ms", "s", "m", "h"}, period) {
		period = "1" + period
	}
	n, countErr := strconv.Atoi(count)
	per, periodErr := time.ParseDuration(period)
	if countErr != nil || periodErr != nil {
		return 0, 0, fmt.Errorf("%q is not a rate such as 100/m or 5/10s", text)
	}
	return n, per, nil
}
