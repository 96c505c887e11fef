package urlpath

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxWildcards is the most wildcards that a pattern may have, ** aside.
const MaxWildcards = 6

// Matcher finds the pattern that fits a request best, and the value given with it.
// The zero Matcher is empty. Once filled, it is safe for concurrent use.
//
// A pattern is an optional method and a path, as in "POST /repos/{owner}/*/**".
// A {name} or * stands for one segment, or for a part of one ("bot{token}"), and
// ** for any number of segments. Of several patterns that fit, the first segment
// that differs decides: plain text wins over a part, then a whole segment, then **.
type Matcher[T any] struct{ root node[T] }

// Match is what the wildcards of a pattern stood for.
type Match struct {
	// Values has an entry for each {name} and *, in order.
	Values [MaxWildcards]string
	// Rest is the path below a pattern that ends in **.
	Rest string
}

type node[T any] struct {
	plain     map[string]*node[T]
	wildcards []wildcard[T] // the most exact first
	many      *node[T]      // follows **
	ends      []end[T]      // of the patterns that end here; one without a method is last
}

type wildcard[T any] struct {
	prefix, suffix string
	next           *node[T]
}

type end[T any] struct {
	method string
	value  T
}

// Pattern is a pattern that has been checked.
type Pattern struct {
	// Method is "" if any method fits.
	Method string
	// Names has an entry for each of [Match.Values], which is "" for a *.
	Names []string
	// Template is the path with * for each wildcard, and without **.
	Template string

	segments []segment
}

// segment is text alone, or text, a wildcard and a suffix.
type segment struct {
	text, suffix string
	wild         bool
}

var many = segment{text: "**"}

// Parse checks a pattern.
func Parse(pattern string) (Pattern, error) {
	var p Pattern
	fields := strings.Fields(pattern)
	if len(fields) == 2 {
		p.Method, fields = fields[0], fields[1:]
	}
	if len(fields) != 1 || fields[0][0] != '/' || strings.ContainsFunc(p.Method, func(c rune) bool { return c < 'A' || c > 'Z' }) {
		return p, errors.New(`want a path, or a method in capitals and a path, such as "POST /v1/{id}/**"`)
	}
	for text, rest := Cut(fields[0]); text != ""; text, rest = Cut(rest) {
		s, name, err := parseSegment(text)
		switch {
		case err != nil:
			return p, err
		case s == many && len(p.segments) > 0 && p.segments[len(p.segments)-1] == many:
			continue
		case name != "" && slices.Contains(p.Names, name):
			return p, fmt.Errorf("{%s} appears twice", name)
		case s.wild:
			p.Names, p.Template = append(p.Names, name), p.Template+"/"+s.text+"*"+s.suffix
		case s != many:
			p.Template += "/" + text
		}
		p.segments = append(p.segments, s)
	}
	if len(p.Names) > MaxWildcards {
		return p, fmt.Errorf("more than %d wildcards", MaxWildcards)
	}
	// Each ** that is not last multiplies the work by the length of the path.
	if i := slices.Index(p.segments, many); i >= 0 && slices.Contains(p.segments[i+1:max(i+1, len(p.segments)-1)], many) {
		return p, errors.New("a second ** must come last")
	}
	return p, nil
}

// MustParse is [Parse] for a pattern in the source. It panics on an error.
func MustParse(pattern string) Pattern {
	p, err := Parse(pattern)
	if err != nil {
		panic(fmt.Sprintf("urlpath: pattern %q: %v", pattern, err))
	}
	return p
}

func parseSegment(text string) (s segment, name string, err error) {
	if text == many.text {
		return many, "", nil
	}
	if s.text, s.suffix, s.wild = strings.Cut(text, "{"); !s.wild {
		s.text, s.suffix, s.wild = strings.Cut(text, "*")
	} else if name, s.suffix, _ = strings.Cut(s.suffix, "}"); !IsWord(strings.ToLower(name)) || !strings.Contains(text, "}") {
		return s, "", fmt.Errorf("segment %q: want a name of letters between { and }", text)
	}
	if strings.ContainsAny(s.text+s.suffix, "{}*?") {
		return s, "", fmt.Errorf("segment %q: want at most one {name} or *, and no query", text)
	}
	return s, name, nil
}

// Add reports false, and changes nothing, if an earlier pattern fits just the
// same requests.
func (m *Matcher[T]) Add(p Pattern, value T) bool {
	n := &m.root
	for _, s := range p.segments {
		n = n.child(s)
	}
	if slices.ContainsFunc(n.ends, func(e end[T]) bool { return e.method == p.Method }) {
		return false
	}
	n.ends = append(n.ends, end[T]{p.Method, value})
	slices.SortFunc(n.ends, func(a, b end[T]) int { return cmp.Compare(b.method, a.method) })
	return true
}

// child returns the node that follows a segment, and makes it if need be.
func (n *node[T]) child(s segment) *node[T] {
	fresh := new(node[T])
	switch {
	case s == many:
		n.many = cmp.Or(n.many, fresh)
		return n.many
	case !s.wild:
		if n.plain == nil {
			n.plain = make(map[string]*node[T])
		}
		n.plain[s.text] = cmp.Or(n.plain[s.text], fresh)
		return n.plain[s.text]
	}
	for _, w := range n.wildcards {
		if w.prefix == s.text && w.suffix == s.suffix {
			return w.next
		}
	}
	n.wildcards = append(n.wildcards, wildcard[T]{s.text, s.suffix, fresh})
	slices.SortStableFunc(n.wildcards, func(a, b wildcard[T]) int {
		return len(b.prefix) + len(b.suffix) - len(a.prefix) - len(a.suffix)
	})
	return fresh
}

// Find returns the value of the pattern that fits best, and fills in the match.
func (m *Matcher[T]) Find(method, path string, match *Match) (value T, ok bool) {
	if e := m.root.find(method, path, match, 0); e != nil {
		return e.value, true
	}
	return value, false
}

// find matches the path below n, which comes after the given number of wildcards.
func (n *node[T]) find(method, path string, match *Match, seen int) *end[T] {
	text, rest := Cut(path)
	if text == "" {
		if e := n.end(method); e != nil {
			return e
		}
	} else if e := n.findChild(method, text, rest, match, seen); e != nil {
		return e
	}
	if n.many == nil {
		return nil
	}
	// ** takes as few segments as it can.
	for goesOn := n.many.plain != nil || n.many.wildcards != nil; goesOn && text != ""; text, rest = Cut(rest) {
		if e := n.many.findChild(method, text, rest, match, seen); e != nil {
			return e
		}
	}
	e := n.many.end(method)
	if e != nil {
		match.Rest = path
	}
	return e
}

func (n *node[T]) findChild(method, text, rest string, match *Match, seen int) *end[T] {
	if next := n.plain[text]; next != nil {
		if e := next.find(method, rest, match, seen); e != nil {
			return e
		}
	}
	for _, w := range n.wildcards {
		value, hasPrefix := strings.CutPrefix(text, w.prefix)
		value, hasSuffix := strings.CutSuffix(value, w.suffix)
		if !hasPrefix || !hasSuffix || value == "" {
			continue
		}
		if e := w.next.find(method, rest, match, seen+1); e != nil {
			match.Values[seen] = value
			return e
		}
	}
	return nil
}

func (n *node[T]) end(method string) *end[T] {
	for i := range n.ends {
		if e := &n.ends[i]; e.method == method || e.method == "" {
			return e
		}
	}
	return nil
}
