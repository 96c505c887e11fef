package providers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// UnmarshalJSON is [Spec.UnmarshalYAML] for JSON.
func (s *Spec) UnmarshalJSON(data []byte) error {
	return s.UnmarshalYAML(func(v any) error { return json.Unmarshal(data, v) })
}

// UnmarshalYAML returns a [*SpecError] for a key that is no field, which decoders
// would skip: a rule that lost its misspelt status would fit every error.
func (s *Spec) UnmarshalYAML(unmarshal func(any) error) error {
	type spec Spec // without these methods
	if err := unmarshal((*spec)(s)); err != nil {
		return err
	}
	var top map[string]any
	var lists struct {
		Routes, Rules, Readings []map[string]any
		Others                  map[string]any `json:"-" yaml:",inline"` // or a strict decoder would object to them
	}
	if err := cmp.Or(unmarshal(&top), unmarshal(&lists)); err != nil {
		return err
	}

	b := builder{name: cmp.Or(s.Name, s.Extends)}
	b.checkKeys("", top, reflect.TypeFor[Spec]())
	b.checkKeysOfEach("routes", lists.Routes, reflect.TypeFor[RouteSpec]())
	b.checkKeysOfEach("rules", lists.Rules, reflect.TypeFor[RuleSpec]())
	b.checkKeysOfEach("readings", lists.Readings, reflect.TypeFor[ReadingSpec]())
	return b.err
}

func (b *builder) checkKeysOfEach(field string, objects []map[string]any, of reflect.Type) {
	for i, object := range objects {
		b.checkKeys(element(field, i)+".", object, of)
	}
}

func (b *builder) checkKeys(prefix string, object map[string]any, of reflect.Type) {
	var known []string
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known = append(known, name)
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(known, key) {
			b.failf(prefix+key, "unknown field: want one of %s", strings.Join(known, ", "))
		}
	}
}

// UnmarshalJSON takes a number or a boolean for its text, as YAML does.
func (t *Template) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && bytes.IndexByte([]byte(`"[{n`), data[0]) < 0 {
		*t = Template(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(t))
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return l.UnmarshalYAML(func(v any) error { return json.Unmarshal(data, v) })
}

// UnmarshalYAML has the form that YAML libraries call without being imported.
func (l *List[T]) UnmarshalYAML(unmarshal func(any) error) error {
	var only T
	if unmarshal(&only) == nil {
		*l = List[T]{only}
		return nil
	}
	return unmarshal((*[]T)(l))
}
