package main

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// sheetDays is the number that spreadsheets give to 1970-01-01.
	sheetDays = 25569
)

var units = map[string]time.Duration{
	"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond, "days": day,
}

var (
	// layouts are the spellings that can mean only one thing.
	layouts = append(withClocks("2006-1-2T", "2006-1-2 ", "2006/1/2 ", "2006.1.2 ", "2.1.2006 ", "2/Jan/2006:",
		"2-Jan-2006 ", "2 Jan 2006 ", "2 January 2006 ", "Jan 2 2006 ", "January 2 2006 ", "Mon 2 Jan 2006 "),
		"20060102T150405Z0700", "20060102T150405", "20060102150405", time.ANSIC)
	dayFirst   = withClocks("2/1/2006 ", "2-1-2006 ")
	monthFirst = withClocks("1/2/2006 ", "1-2-2006 ")
)

func withClocks(dates ...string) (all []string) {
	for _, date := range dates {
		for _, clock := range []string{"15:04:05", "3:04:05 PM", "15:04", "3:04 PM"} {
			for _, zone := range []string{"Z07:00", "", " Z07:00", "Z0700", " Z0700", "Z07"} {
				all = append(all, date+clock+zone)
			}
		}
	}
	return all
}

var (
	number     = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$`)
	compact    = regexp.MustCompile(`^20\d{12}$`)
	grouped    = regexp.MustCompile(`^[1-9]\d{0,2}((,\d{3}){2,}(\.\d+)?|(\.\d{3}){2,}(,\d+)?|([ ']\d{3})+([.,]\d+)?)$`)
	dayOrMonth = regexp.MustCompile(`^\d\d?[/-]\d\d?[/-]\d\d`)
	// zoneName is a name that adds nothing: UTC, or any after an offset.
	zoneName  = regexp.MustCompile(`( ?(?:UTC|GMT)| [+-]\d{4} [A-Z]+(?: M=\S+)?)$`)
	clockPart = regexp.MustCompile(`^(\d\d?:\d\d.*|[+-]\d\d:?\d\d\]?|[AP]M|UTC|GMT)$`)
	tidy      = strings.NewReplacer(", ", " ", "\u00a0", " ", "\u202f", " ", "\u2019", "'")
)

// timeParser reads the times of one file.
type timeParser struct {
	layout string        // from the user
	unit   time.Duration // of numbers: from the user, the header or the first one
	order  []string      // dayFirst or monthFirst, if the first date could be only one
	recent string        // the layout that fitted last
}

func (p *timeParser) setUnit(name string) error {
	if p.unit = units[name]; p.unit == 0 {
		return errors.New("want s, ms, us, ns or days")
	}
	return nil
}

// parse reads a time. One without a zone is in UTC.
func (p *timeParser) parse(cell string) (time.Time, error) {
	t, err := p.read(cell)
	if err == nil && (t.Unix() < 0 || t.Year() > 2100) {
		err = errors.New("it is not between 1970 and 2100")
	}
	if err != nil {
		return t, fmt.Errorf("cannot read the time %.60q: %w", cell, err)
	}
	return t, nil
}

func (p *timeParser) read(cell string) (time.Time, error) {
	if p.layout != "" {
		t, err := time.Parse(p.layout, cell)
		if err != nil {
			return t, fmt.Errorf("it does not fit the layout %q", p.layout)
		}
		if t.Year() == 0 { // as in syslog; a leap year has every day
			t = t.AddDate(2000, 0, 0)
		}
		return t, nil
	}
	if cell == "" {
		return time.Time{}, errors.New("it is empty")
	}
	if t, err := time.Parse(p.recent, cell); err == nil {
		return t, nil
	}
	text := strings.ToUpper(tidy.Replace(strings.Trim(cell, "[]'")))
	if digits := ungroup(text); number.MatchString(digits) && (p.unit != 0 || !compact.MatchString(digits)) {
		return p.count(digits)
	}
	if zone := zoneName.FindString(text); strings.ContainsAny(zone, "+-") {
		text = strings.TrimSuffix(text, zone[len(" +0000"):])
	} else {
		text = strings.TrimSuffix(text, zone)
	}
	if t, err := time.Parse(p.recent, text); err == nil && text != "" {
		return t, nil
	}
	if dayOrMonth.MatchString(text) && p.order == nil {
		_, asDay := p.try(dayFirst, text)
		switch _, asMonth := p.try(monthFirst, text); {
		case asDay && !asMonth:
			p.order = dayFirst
		case asMonth && !asDay:
			p.order = monthFirst
		}
	}
	for _, known := range [][]string{p.order, layouts} {
		if t, ok := p.try(known, text); ok {
			return t, nil
		}
	}
	if dayOrMonth.MatchString(text) && p.order == nil {
		return time.Time{}, errors.New(`day or month could be first: give -layout "2/1/2006 15:04:05" or "1/2/2006 15:04:05"`)
	}
	return time.Time{}, errors.New("want one like 2006-01-02 15:04:05 or a Unix time; for others give -layout")
}

func (p *timeParser) try(layouts []string, text string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			p.recent = layout
			return t, true
		}
	}
	return time.Time{}, false
}

// ungroup drops the marks between groups of digits, and makes a decimal comma a point.
func ungroup(text string) string {
	if grouped.MatchString(text) {
		mark := text[strings.IndexAny(text, ",.' ")]
		text = strings.ReplaceAll(text, string(mark), "")
	}
	return strings.Replace(text, ",", ".", 1)
}

// count reads a number of units since 1970, exactly.
func (p *timeParser) count(digits string) (time.Time, error) {
	n, _ := new(big.Rat).SetString(digits)
	if p.unit == 0 {
		switch size, _ := n.Float64(); {
		case size > sheetDays && size < 3*sheetDays:
			return time.Time{}, errors.New("it could be seconds or a spreadsheet's days: give -unit s or -unit days")
		case size < 1e10:
			p.unit = time.Second
		case size < 1e13:
			p.unit = time.Millisecond
		case size < 1e16:
			p.unit = time.Microsecond
		default:
			p.unit = time.Nanosecond
		}
	}
	if p.unit == day {
		n.Sub(n, big.NewRat(sheetDays, 1))
	}
	ns := new(big.Int).Mul(n.Num(), big.NewInt(int64(p.unit)))
	if !ns.Quo(ns, n.Denom()).IsInt64() {
		return time.Time{}, fmt.Errorf("it is too large for a unit of %v", p.unit)
	}
	t := time.Unix(0, ns.Int64())
	if p.unit == day { // spreadsheets keep no more
		t = t.Round(time.Millisecond)
	}
	return t, nil
}

// joinTimes puts together the times that splitting at spaces took apart.
func joinTimes(cells []string) (joined []string) {
	for i, cell := range cells {
		if i > 0 && clockPart.MatchString(cell) {
			joined[len(joined)-1] += " " + cell
		} else {
			joined = append(joined, cell)
		}
	}
	return joined
}
