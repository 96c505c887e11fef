package main

import (
	"cmp"
	"fmt"
	"slices"
)

// sortWindow is how many rows out of place a call may be.
const sortWindow = 100_000

// sorter passes calls on in order of time. Logs are written as calls end, or
// exported newest first; only a bounded part of one is ever in memory.
type sorter struct {
	window int
	next   func(call) error
	held   []call
	last   call // the latest that was passed on
}

func (s *sorter) add(c call) error {
	if c.at.Before(s.last.at) {
		return fmt.Errorf("line %d: its time is before that of line %d, more than %d rows away: sort the file, oldest first",
			c.line, s.last.line, s.window)
	}
	if s.held = append(s.held, c); len(s.held) < 2*s.window {
		return nil
	}
	return s.pass(s.window)
}

func (s *sorter) flush() error { return s.pass(len(s.held)) }

func (s *sorter) pass(n int) error {
	slices.SortFunc(s.held, func(a, b call) int { return cmp.Or(a.at.Compare(b.at), a.line-b.line) })
	for _, s.last = range s.held[:n] {
		if err := s.next(s.last); err != nil {
			return err
		}
	}
	s.held = slices.Delete(s.held, 0, n)
	return nil
}
