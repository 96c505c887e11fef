package providers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// UnmarshalJSON is [Spec.UnmarshalYAML] for JSON.
func (s *Spec) UnmarshalJSON(data []byte) error {
	return s.UnmarshalYAML(func(v any) error { return json.Unmarshal(data, v) })
}

// UnmarshalYAML returns a [*SpecError] for a value of the wrong shape, and for a key
// that is no field, which decoders would skip: a rule that lost its misspelt status
// would fit every error.
func (s *Spec) UnmarshalYAML(unmarshal func(any) error) error {
	var written map[string]any
	if err := unmarshal(&written); err != nil {
		return err
	}
	type spec Spec // without these methods
	err := unmarshal((*spec)(s))
	b := builder{name: cmp.Or(s.Name, s.Extends)}
	b.checkShape("", reflect.ValueOf(written), reflect.TypeFor[Spec]())
	return cmp.Or(b.err, err)
}

// checkShape compares what was written in a field with the field's type.
func (b *builder) checkShape(field string, written reflect.Value, want reflect.Type) {
	if written.Kind() == reflect.Interface {
		written = written.Elem()
	}
	switch got := written.Kind(); {
	case got == reflect.Invalid: // null
	case want.Kind() == reflect.Struct, want.Kind() == reflect.Map:
		b.checkObject(field, written, want)
	case want.Kind() == reflect.Slice && got == reflect.Slice:
		for i := range written.Len() {
			b.checkShape(element(field, i), written.Index(i), want.Elem())
		}
	case want.Kind() == reflect.Slice && want.Elem().Kind() == reflect.Struct:
		b.failf(field, "want a list")
	case want.Kind() == reflect.Slice: // a List may be its only element
		b.checkShape(field, written, want.Elem())
	case got == reflect.Map:
		b.failf(field, "want one value: put a text that starts with a brace in quotes, and write a path with dots")
	case got == reflect.Slice:
		b.failf(field, "want one value, not a list")
	case got == reflect.String && want.Kind() == reflect.Int:
		b.failf(field, "want a number, not the text %q", written)
	}
}

func (b *builder) checkObject(field string, written reflect.Value, want reflect.Type) {
	if written.Kind() != reflect.Map {
		b.failf(field, "want names, each with its value")
		return
	}
	values := make(map[string]reflect.Value)
	for key, value := range written.Seq2() {
		values[fmt.Sprint(key)] = value
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		field := strings.TrimPrefix(field+"."+key, ".")
		if of, err := typeOfKey(want, key); err != nil {
			b.check(field, err)
		} else {
			b.checkShape(field, values[key], of)
		}
	}
}

// typeOfKey returns the type of a map's values, or of a struct's field.
func typeOfKey(object reflect.Type, key string) (reflect.Type, error) {
	if object.Kind() == reflect.Map {
		return object.Elem(), nil
	}
	var known []string
	for field := range object.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == key {
			return field.Type, nil
		}
		known = append(known, name)
	}
	return nil, fmt.Errorf("unknown field: want one of %s", strings.Join(known, ", "))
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
