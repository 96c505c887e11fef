package fakeserver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"
)

const defaultRecordSize = 10_000

// An Option configures a [Server].
type Option func(*config) error

type config struct {
	api        api
	rules      map[string]*rule
	owner      func(*http.Request) string
	handler    http.Handler
	faults     []Fault
	latency    time.Duration
	skew       time.Duration
	seed       uint64
	recordSize int
	holding    bool
}

func newConfig(p Persona, opts []Option) (*config, error) {
	if p == nil {
		return nil, errors.New("the persona is nil")
	}
	api, limits := p.open()
	if g, ok := api.(Generic); ok { // the one persona whose fields can be wrong
		if err := g.validate(); err != nil {
			return nil, err
		}
	}
	cfg := &config{api: api, rules: map[string]*rule{}, recordSize: defaultRecordSize}
	for _, l := range limits {
		cfg.rules[l.name] = &rule{limit: l}
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(cfg); err != nil {
			return nil, err
		}
	}
	// Rules are checked last, so that the order of options does not matter.
	for name, r := range cfg.rules {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("limit %q (%v): %w", name, r.limit, err)
		}
	}
	return cfg, nil
}

func (r *rule) validate() error {
	if a := r.limit.algorithm; (a == concurrency || a == unenforced) && (r.spent > 0 || r.rivalEvery > 0) {
		return errors.New("only a limit over time can be spent or have a rival")
	}
	for _, c := range r.changes {
		if c.limit.algorithm != r.limit.algorithm {
			return fmt.Errorf("a change must keep the algorithm, but one is to %v", c.limit)
		}
	}
	return nil
}

// edit applies f to the named rule.
func (c *config) edit(name string, f func(*rule)) error {
	r := c.rules[name]
	if r == nil {
		return fmt.Errorf("no limit is named %q: the persona has %q", name, slices.Sorted(maps.Keys(c.rules)))
	}
	f(r)
	return nil
}

// WithLimits replaces the persona's limits of the same names.
func WithLimits(limits ...Limit) Option {
	return func(c *config) error {
		for _, l := range limits {
			if err := cmp.Or(l.validate(), c.edit(l.name, func(r *rule) { r.limit = l })); err != nil {
				return err
			}
		}
		return nil
	}
}

// WithChange gives the limit named like l new figures, some time after the start.
// The algorithm must stay the same. What was spent stays spent.
func WithChange(after time.Duration, l Limit) Option {
	return func(c *config) error {
		if after < 0 {
			return fmt.Errorf("the time of a change, %v, is negative", after)
		}
		return cmp.Or(l.validate(), c.edit(l.name, func(r *rule) {
			r.changes = append(r.changes, change{after, l})
			slices.SortStableFunc(r.changes, func(a, b change) int { return cmp.Compare(a.after, b.after) })
		}))
	}
}

// WithSpent starts every caller with n units of the named limit spent, or all if it has fewer.
func WithSpent(name string, n int) Option {
	return func(c *config) error {
		if n < 0 {
			return fmt.Errorf("the amount spent of %q, %d, is negative", name, n)
		}
		return c.edit(name, func(r *rule) { r.spent = n })
	}
}

// WithRival adds another program that spends from every caller's share of the named limit:
// n units a period, one at a time and evenly spaced, at most 100,000 a second. When it finds no
// room it takes the first unit to come free, and forgoes the turns that it missed meanwhile.
// Its requests are neither counted nor recorded.
func WithRival(name string, n int, per time.Duration) Option {
	return func(c *config) error {
		if n < 1 || per > maxPeriod || per/time.Duration(n) < 10*time.Microsecond {
			return fmt.Errorf("the rival's rate, %d per %v, must lie between 1 a year and 100,000 a second", n, per)
		}
		return c.edit(name, func(r *rule) { r.rivalEvery = per / time.Duration(n) })
	}
}

// WithLatency makes each trip, in and out, take a random time within 50 % of mean,
// so that requests and replies overtake each other.
func WithLatency(mean time.Duration) Option {
	return func(c *config) error {
		if mean < 0 || mean > maxPeriod {
			return fmt.Errorf("the latency, %v, must lie between 0 and 366 days", mean)
		}
		c.latency = mean
		return nil
	}
}

// WithSeed seeds the latency. The default is 0.
func WithSeed(seed uint64) Option {
	return func(c *config) error {
		c.seed = seed
		return nil
	}
}

// WithClockSkew sets the server's clock ahead by d, or behind if d is negative.
// That moves the Date header, absolute reset times and the edges of fixed windows.
func WithClockSkew(d time.Duration) Option {
	return func(c *config) error {
		if d.Abs() > maxPeriod {
			return fmt.Errorf("the clock skew, %v, must be within 366 days", d)
		}
		c.skew = d
		return nil
	}
}

// WithOwner says whose quota a request spends, in place of the persona's rule: for several
// tokens of one account, say. The request's body has been read by then.
func WithOwner(owner func(*http.Request) string) Option {
	return func(c *config) error {
		if owner == nil {
			return errors.New("the owner function is nil")
		}
		c.owner = owner
		return nil
	}
}

// WithHandler has h answer the requests that the limits admit, so that a program can
// be tested on its own data. The persona still refuses the others, and adds its quota
// headers to every reply. Bodies pass through memory whole, in both directions.
func WithHandler(h http.Handler) Option {
	return func(c *config) error {
		if h == nil {
			return errors.New("the handler is nil")
		}
		c.handler = h
		return nil
	}
}

// WithFaults scripts faults. The first that matches a request applies.
func WithFaults(faults ...Fault) Option {
	return func(c *config) error {
		for _, f := range faults {
			if err := f.validate(); err != nil {
				return fmt.Errorf("fault %d: %w", len(c.faults)+1, err)
			}
			f.Header = f.Header.Clone()
			c.faults = append(c.faults, f)
		}
		return nil
	}
}

// WithRecordSize sets how many of the latest requests [Server.Record] keeps. The default is 10,000.
func WithRecordSize(n int) Option {
	return func(c *config) error {
		if n < 0 {
			return fmt.Errorf("the record size, %d, is negative", n)
		}
		c.recordSize = n
		return nil
	}
}

// WithHolding makes the server hold a request until its limits have room, instead of refusing it.
// A plain client then runs as one would that knew the server's state, which gives a time to
// measure real clients against.
func WithHolding() Option {
	return func(c *config) error {
		c.holding = true
		return nil
	}
}
