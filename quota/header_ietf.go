package quota

import (
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// policy is an item like 90;w=60, which describes whichever quota has that limit.
type policy struct {
	limit  int64
	window time.Duration
	name   string
}

// addStructured takes in a header with no field word whose value has parameters.
func (d *draft) addStructured(readings []Reading, h header, clock *clock) []Reading {
	if list := parseList(h.lines); list != nil {
		d.addNumbered(list)
		return appendStates(readings, list, clock)
	}
	if dict, err := httpsfv.UnmarshalDictionary(h.lines); err == nil {
		d.addDictionary(dict, clock)
		return readings
	}
	return appendUsages(readings, h.lines)
}

// appendStates reads drafts 8 to 12: "api";r=40;t=25, later api;a=40;w=25.
func appendStates(readings []Reading, list []httpsfv.Item, clock *clock) []Reading {
	for _, item := range list {
		name, named := nameOf(item.Value)
		r := blank(name)
		r.Remaining = parseCount(param(item, "a", "r"))
		r.Reset = clock.read(param(item, "t", "w"), time.Second).wait
		if named && r.Remaining != Unknown {
			readings = append(readings, r)
		}
	}
	return readings
}

// addDictionary reads draft 7, limit=90, remaining=40, reset=25, and the same
// with semicolons, which makes the later pairs parameters of the first.
func (d *draft) addDictionary(dict *httpsfv.Dictionary, clock *clock) {
	add := func(key string, value any) {
		d.add(&meaning{field: fieldWords[key], tick: time.Second}, textOf(value), clock)
	}
	for _, key := range dict.Names() {
		member, _ := dict.Get(key)
		if item, ok := member.(httpsfv.Item); ok {
			add(key, item.Value)
			for _, key := range item.Params.Names() {
				value, _ := item.Params.Get(key)
				add(key, value)
			}
		}
	}
}

// addNumbered reads the early drafts' limit, 90, 90;w=60, 5000;w=86400, in
// which the first number is the one that applies.
func (d *draft) addNumbered(list []httpsfv.Item) {
	for i, item := range list {
		if p, ok := numberedPolicy(item); ok {
			d.policies = append(d.policies, p)
			if i == 0 {
				d.Limit = lowest(d.Limit, positive(p.limit))
			}
		}
	}
}

// addPolicies reads a policy field. A named policy is appended as a reading,
// which settle joins to the state of the same name.
func (d *draft) addPolicies(readings []Reading, lines []string) []Reading {
	for _, item := range parseList(lines) {
		if p, ok := numberedPolicy(item); ok {
			d.policies = append(d.policies, p)
		} else if r, ok := namedPolicy(item); ok {
			readings = append(readings, r)
		}
	}
	return readings
}

func numberedPolicy(item httpsfv.Item) (policy, bool) {
	limit, ok := item.Value.(int64)
	window := positive(scaled(param(item, "w", "window"), time.Second))
	return policy{limit, window, cleanName(param(item, "name"))}, ok && limit >= 0
}

func namedPolicy(item httpsfv.Item) (Reading, bool) {
	name, named := nameOf(item.Value)
	r := blank(name)
	r.Limit = parseCount(param(item, "q"))
	r.Window = positive(scaled(param(item, "w"), time.Second))
	r.Unit, _ = unitOf(splitKey(param(item, "qu")))
	_, hasWindow := item.Params.Get("w")
	return r, named && r.Limit != Unknown && (r.Window != Unknown || !hasWindow)
}

// parseList returns the items of a Structured Field List, or nil if it is malformed.
func parseList(lines []string) []httpsfv.Item {
	list, err := httpsfv.UnmarshalList(lines)
	if err != nil {
		return nil
	}
	var found []httpsfv.Item
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok {
			found = append(found, item)
		}
	}
	return found
}

// param returns the first of the given parameters that the item has, as text.
func param(item httpsfv.Item, keys ...string) string {
	for _, key := range keys {
		if value, ok := item.Params.Get(key); ok {
			return textOf(value)
		}
	}
	return ""
}

func nameOf(value any) (string, bool) {
	switch value.(type) {
	case string, httpsfv.Token:
		return cleanName(textOf(value)), true
	}
	return "", false
}

// textOf lets structured values obey the same rules and bounds as plain ones.
func textOf(value any) string {
	switch v := value.(type) {
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case string:
		return strings.TrimSpace(v)
	case httpsfv.Token:
		return string(v)
	}
	return ""
}
