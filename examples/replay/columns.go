package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const none = -1

// The names by which a header's columns are known, the likeliest first.
var (
	timeNames = []string{"timestamp", "datetime", "time", "ts", "createdat", "starttime", "requesttime", "eventtime", "epoch", "unix", "at", "date"}
	keyNames  = []string{"key", "apikey", "tenant", "account", "customer", "user", "username", "client", "clientip", "ip"}
	costNames = []string{"cost", "weight", "tokens", "points", "units"}

	nonLetters = regexp.MustCompile(`[^\pL]+`)
	camelHump  = regexp.MustCompile(`(\p{Ll})(\p{Lu})`)
)

// columns says where the parts of a call are in a row.
type columns struct {
	separator             rune
	header                []string // nil if there is none
	date, time, key, cost int      // date is none unless it has a column of its own
}

// nameOf reduces a header's cell such as "Time (ms)" or "userId" to a name and a unit.
func nameOf(cell string) (name, unit string) {
	words := strings.Fields(strings.ToLower(nonLetters.ReplaceAllString(camelHump.ReplaceAllString(cell, "$1 $2"), " ")))
	for len(words) > 1 {
		if last := words[len(words)-1]; units[last] != 0 {
			unit = last
		} else if last != "id" && last != "utc" && last != "unix" {
			break
		}
		words = words[:len(words)-1]
	}
	return strings.Join(words, ""), unit
}

// named returns the column with the first of the names that the header has.
func named(header []string, names ...string) int {
	for _, want := range names {
		if i := slices.IndexFunc(header, func(cell string) bool { name, _ := nameOf(cell); return name == want }); i >= 0 {
			return i
		}
	}
	return none
}

// choose returns the column that a flag asks for, or without one the usual.
func choose(flag, asked string, header []string, usual int) (int, error) {
	switch asked {
	case "":
		return usual, nil
	case "none":
		return none, nil
	}
	if i := slices.IndexFunc(header, func(cell string) bool { return strings.EqualFold(cell, asked) }); i >= 0 {
		return i, nil
	}
	if n, err := strconv.Atoi(asked); err == nil && n >= 1 && (header == nil || n <= len(header)) {
		return n - 1, nil
	}
	return none, fmt.Errorf("-%s: there is no column %q", flag, asked)
}

// find settles the columns: by the flags, else the header, else as time, key, cost.
func (c *columns) find(s *settings, width int) (err error) {
	c.date, c.time, c.key, c.cost = none, named(c.header, timeNames...), named(c.header, keyNames...), named(c.header, costNames...)
	switch {
	case c.time != none && c.time == named(c.header, "time") && s.time == "":
		c.date = named(c.header, "date")
	case c.header == nil && s.time == "":
		c.time = 0
		if width > 1 {
			c.key = 1
		}
		if width > 2 {
			c.cost = 2
		}
	}
	if c.time, err = choose("time", s.time, c.header, c.time); err != nil {
		return err
	}
	if c.time == none {
		return fmt.Errorf("no column of times among %.40q: give -time", c.header)
	}
	if c.key, err = choose("key", s.key, c.header, c.key); err != nil {
		return err
	}
	if c.cost, err = choose("cost", s.cost, c.header, c.cost); err != nil {
		return err
	}
	if c.header != nil && s.times.unit == 0 {
		_, unit := nameOf(c.header[c.time])
		s.times.unit = units[unit]
	}
	return nil
}

// String tells the user what was guessed.
func (c *columns) String() string {
	describe := func(i int) string {
		switch {
		case i == none:
			return "none"
		case c.header == nil:
			return "column " + strconv.Itoa(i+1)
		default:
			return fmt.Sprintf("%.40q", c.header[i])
		}
	}
	return fmt.Sprintf("time: %s, key: %s, cost: %s", describe(c.time), describe(c.key), describe(c.cost))
}
