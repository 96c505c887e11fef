package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxPreamble is the number of lines within which the table must start.
const maxPreamble = 50

var (
	// filler is a line that holds no call: empty cells, a rule or a comment.
	filler = regexp.MustCompile(`^[\s\x{a0}"',;|:=+-]*$|^\s*(#( |#|$|[^,;|\t]*$)|//|\x60{3})`)
	// stamp is the start of a cell that is meant as a time, readable or not.
	stamp = regexp.MustCompile(`^[\['+-]?\d|\d:\d\d`)
	// thousands is a cost such as 1,200 or 1.200, whose mark could mean two things.
	thousands = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
)

// reader turns lines into calls.
type reader struct {
	settings
	columns
	emit  func(call) error
	calls int
	open  line // the start of a row whose quoted cell goes on
}

// readCalls hands each call in a file to emit, and tells notes which columns it reads.
func readCalls(in io.Reader, s settings, notes io.Writer, emit func(call) error) error {
	r := reader{settings: s, emit: emit}
	var preamble []line
	start := func() error {
		rows, err := r.start(preamble)
		if err != nil {
			return err
		}
		fmt.Fprintf(notes, "replay: reading from line %d with %v\n", len(preamble)-len(rows)+1, &r.columns)
		for _, l := range rows {
			if err := r.row(l); err != nil {
				return err
			}
		}
		return nil
	}
	for l, err := range lines(in) {
		if l.number == 1 {
			err = checkText(l.text)
		}
		if err != nil {
			return err
		}
		if r.separator != 0 {
			err = r.row(l)
		} else if preamble = append(preamble, l); len(preamble) == maxPreamble {
			err = start()
		}
		if err != nil {
			return err
		}
	}
	if r.separator == 0 {
		if err := start(); err != nil {
			return err
		}
	}
	switch {
	case r.open.number != 0:
		return fmt.Errorf("line %d: a quotation mark is not closed", r.open.number)
	case r.calls == 0:
		return errors.New("there are no calls in it")
	}
	return nil
}

// start finds the table below any title, and returns the lines after its header.
func (r *reader) start(lines []line) ([]line, error) {
	// Try for a header with a known name, then for a row that starts with a time.
	for _, wantHeader := range []bool{true, false} {
		for i, l := range lines {
			separator, cells := r.recognize(l.text, wantHeader)
			if cells == nil {
				continue
			}
			r.separator = separator
			if wantHeader {
				if r.dataIn(lines[:i]) {
					break // it is a value that looks like a name
				}
				r.header, i = cells, i+1
			} else if first := slices.IndexFunc(lines[:i], r.mayBeCall); first >= 0 {
				i = first
			}
			if err := r.find(&r.settings, len(cells)); err != nil {
				return nil, fmt.Errorf("line %d: %w", l.number, err)
			}
			return lines[i:], nil
		}
	}
	if i := slices.IndexFunc(lines, func(l line) bool { return !filler.MatchString(l.text) }); i >= 0 {
		return nil, fmt.Errorf("line %d: no column of times in %.60q: give -time with its name or number", lines[i].number, lines[i].text)
	}
	return nil, errors.New("there are no calls in it")
}

// recognize returns the cells of a header or of a call, or nil.
func (r *reader) recognize(text string, header bool) (rune, []string) {
	if header {
		text = strings.TrimLeft(text, "# ")
	} else if filler.MatchString(text) {
		return 0, nil
	}
	// A line without any separator is one cell under a comma.
	for _, separator := range append(slices.Clone(separators), 0) {
		if separator == 0 {
			separator = ','
		} else if !strings.ContainsRune(strings.TrimSpace(text), separator) {
			continue
		}
		cells, err := split(text, separator)
		if err == nil && (header && r.isHeader(cells, separator) || !header && r.isCall(cells, separator)) {
			return separator, cells
		}
	}
	return 0, nil
}

func (r *reader) isHeader(cells []string, separator rune) bool {
	if slices.ContainsFunc(cells, stamp.MatchString) {
		return false
	}
	if _, err := strconv.Atoi(r.settings.time); err != nil && r.settings.time != "" {
		return slices.ContainsFunc(cells, func(cell string) bool { return strings.EqualFold(cell, r.settings.time) })
	}
	i := named(cells, timeNames...)
	if separator == ' ' { // prose has such words too
		_, unit := nameOf(strings.Join(cells, " "))
		return i == 0 && unit == "" && named(cells, keyNames...) != none
	}
	return i != none
}

func (r *reader) isCall(cells []string, separator rune) bool {
	i, err := choose("time", r.settings.time, nil, 0)
	if err != nil || i == none || i >= len(cells) {
		return false
	}
	trial := r.times
	_, err = trial.parse(cells[i])
	// A time that cannot be read must be reported, not passed over as a title.
	return err == nil || separator != ' ' && stamp.MatchString(cells[i]) && !strings.ContainsAny(cells[i], ",;|")
}

// mayBeCall tells a damaged first row, which must be reported, from a title.
func (r *reader) mayBeCall(l line) bool {
	cells, err := split(l.text, r.separator)
	return !filler.MatchString(l.text) && (err != nil || len(cells) > 1 && slices.ContainsFunc(cells, number.MatchString))
}

// dataIn reports whether any of the lines starts with a time.
func (r *reader) dataIn(lines []line) bool {
	return slices.ContainsFunc(lines, func(l line) bool {
		cells, _ := split(l.text, r.separator)
		if len(cells) == 0 {
			return false
		}
		trial := r.times
		_, err := trial.parse(cells[0])
		return err == nil
	})
}

func (r *reader) row(l line) error {
	if r.open.number != 0 {
		l = line{r.open.number, r.open.text + "\n" + l.text}
	} else if filler.MatchString(l.text) {
		return nil
	}
	if r.open = (line{}); unclosed(l.text, r.separator) && strings.Count(l.text, "\n") < maxPreamble {
		r.open = l
		return nil
	}
	cells, err := split(l.text, r.separator)
	if err == nil && slices.Equal(cells, r.header) { // where files were joined
		return nil
	}
	c := call{line: l.number, cost: 1}
	if err == nil {
		err = r.fill(&c, cells)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", l.number, err)
	}
	r.calls++
	return r.emit(c)
}

func (r *reader) fill(c *call, cells []string) (err error) {
	if r.header != nil && len(cells) > len(r.header) {
		return fmt.Errorf("it has %d cells, but the header has %d: is there a %q in a value without quotes?", len(cells), len(r.header), r.separator)
	}
	cell := func(i int) string {
		if i == none || i >= len(cells) {
			return ""
		}
		return cells[i]
	}
	if c.at, err = r.times.parse(strings.TrimSpace(cell(r.date) + " " + cell(r.columns.time))); err != nil {
		return err
	}
	c.key = strings.Clone(cell(r.columns.key))
	if text := cell(r.columns.cost); text != "" {
		c.cost, err = parseCost(text)
	}
	return err
}

func parseCost(text string) (int, error) {
	if thousands.MatchString(text) {
		return 0, fmt.Errorf("cannot read the cost %q: its mark could be a decimal point or not; write it without one", text)
	}
	digits := ungroup(tidy.Replace(text))
	cost, err := strconv.ParseFloat(digits, 64)
	if err != nil || !number.MatchString(digits) || cost != math.Trunc(cost) {
		return 0, fmt.Errorf("cannot read the cost %.60q: want a whole number from 0 up, or give -cost none", text)
	}
	return int(min(cost, math.MaxInt/2)), nil
}
