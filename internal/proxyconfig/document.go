package proxyconfig

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throttle/throttle/providers"
)

// maxMistakes is how many an error lists.
const maxMistakes = 10

// document is a file that is being read. It knows the line of each key, such as
// "upstreams.github.limits[0]", and gathers the mistakes.
type document struct {
	path     string
	lines    map[string]int
	mistakes []mistake
}

type mistake struct {
	line int // or 0, if the text names it
	text string
}

func (d *document) has(key string) bool { return d.lines[key] != 0 }

// check notes err, if any, at the key's line. For a key that is missing, that is its parent's.
func (d *document) check(key string, err error) {
	if err == nil {
		return
	}
	present := key
	for present != "" && !d.has(present) {
		present = present[:max(strings.LastIndexAny(present, ".["), 0)]
	}
	text := strings.TrimPrefix(err.Error(), "throttle: ")
	if key != "" {
		text = key + ": " + text
	}
	d.mistakes = append(d.mistakes, mistake{d.lines[present], text})
}

func (d *document) failf(key, format string, args ...any) { d.check(key, fmt.Errorf(format, args...)) }

func (d *document) err() error {
	slices.SortFunc(d.mistakes, func(a, b mistake) int { return cmp.Or(a.line-b.line, cmp.Compare(a.text, b.text)) })
	var errs []error
	for _, m := range d.mistakes[:min(len(d.mistakes), maxMistakes)] {
		if m.line == 0 {
			errs = append(errs, fmt.Errorf("%s: %s", d.path, m.text))
		} else {
			errs = append(errs, fmt.Errorf("%s: line %d: %s", d.path, m.line, m.text))
		}
	}
	return errors.Join(errs...)
}

// decode reads text into c. YAML includes JSON, and its parser takes a BOM, UTF-16 and CRLF.
func (d *document) decode(text []byte, c *Config) {
	if json.Valid(bytes.TrimPrefix(text, []byte("\uFEFF"))) { // the parser lacks JSON's escape for a slash
		text = []byte(strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(string(text)))
	}
	root, err := onlyDocument(text)
	if root == nil {
		d.checkYAML(err)
		return
	}
	// This finds repeated keys, and aliases that are circular or explode, which walk must not meet.
	if err := root.Decode(new(any)); err != nil {
		d.checkYAML(err)
		return
	}
	for key, value := range pairs(root) {
		// Another version's keys would only give confusing errors.
		if key.Value == "version" && value.Value != fmt.Sprint(version) {
			d.lines["version"] = key.Line
			d.failf("version", "this release reads version %d, not %.20q", version, value.Value)
			return
		}
	}
	d.lines[""] = root.Line
	if d.walk("", root, reflect.TypeFor[Config]()); len(d.mistakes) == 0 {
		d.checkYAML(root.Decode(c))
	}
}

// onlyDocument returns nil for a text without content.
func onlyDocument(text []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil: // the parser does not say that a tab or a pasted no-break space is the cause
			return nil, fmt.Errorf("%w; want YAML with plain spaces and no tabs, or JSON", err)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins; want one", doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// checkYAML notes an error of the parser, which names its own line.
func (d *document) checkYAML(err error) {
	if several, ok := errors.AsType[*yaml.TypeError](err); ok {
		for _, text := range several.Errors {
			d.mistakes = append(d.mistakes, mistake{text: text})
		}
	} else if err != nil {
		d.mistakes = append(d.mistakes, mistake{text: strings.TrimPrefix(err.Error(), "yaml: ")})
	}
}

// walk notes the line of each key under n, and checks n against the type that it is
// for. The decoder's own errors speak of Go's types, and many of them lack a line.
func (d *document) walk(key string, n *yaml.Node, t reflect.Type) {
	if n = dealias(n); t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	_, isText := reflect.New(t).Interface().(encoding.TextUnmarshaler)
	switch {
	case isNull(n):
		// A section or a list may be empty, but a value that a template left blank must not mean the default.
		if !mayBeEmpty(t) || isText || strings.HasSuffix(key, "]") {
			d.failf(key, "has no value")
		}
	case t == reflect.TypeFor[Provider]() && n.Kind == yaml.MappingNode:
		d.walk(key, n, reflect.TypeFor[providers.Spec]())
	case t.Kind() == reflect.Slice && n.Kind == yaml.SequenceNode:
		if t != reflect.TypeFor[Limits]() { // whose elements take the same forms as the whole
			t = t.Elem()
		}
		for i, element := range n.Content {
			at := fmt.Sprintf("%s[%d]", key, i)
			d.lines[at] = element.Line
			d.walk(at, element, t)
		}
	case t == reflect.TypeFor[Limits]() && n.Kind == yaml.MappingNode:
		for name, value := range pairs(n) {
			at := key + "." + name.Value
			d.lines[at] = name.Line
			d.walk(at, value, reflect.TypeFor[namedLimit]())
		}
	case isText && n.Kind != yaml.ScalarNode:
		d.failf(key, "want a single value")
	case !isText && n.Kind == yaml.MappingNode && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map):
		d.walkMapping(key, n, t)
	default:
		err := n.Decode(reflect.New(t).Interface())
		_, wrongType := errors.AsType[*yaml.TypeError](err)
		if cutShort := t.Kind() == reflect.Int && n.ShortTag() == "!!float"; wrongType || cutShort {
			err = errors.New("want " + describe(t))
		}
		d.check(key, err)
	}
}

func (d *document) walkMapping(key string, n *yaml.Node, t reflect.Type) {
	for name, value := range pairs(n) {
		at := strings.TrimPrefix(key+"."+name.Value, ".")
		d.lines[at] = name.Line
		if name.ShortTag() == "!!merge" {
			merged := []*yaml.Node{value}
			if value.Kind == yaml.SequenceNode {
				merged = value.Content
			}
			for _, m := range merged {
				d.walk(key, m, t)
			}
		} else if t.Kind() == reflect.Map {
			d.walk(at, value, t.Elem())
		} else if fields := fieldsOf(t); fields[name.Value] != nil {
			d.walk(at, value, fields[name.Value])
		} else {
			d.failf(at, "unknown key; want one of %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
	}
}

func mayBeEmpty(t reflect.Type) bool {
	section := t.Kind() == reflect.Struct && t != reflect.TypeFor[Provider]() && t != reflect.TypeFor[TLS]()
	return section || t.Kind() == reflect.Map || t.Kind() == reflect.Slice
}

// fieldsOf returns the types of a struct's fields by their keys.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); name != "" && name != "-" {
			fields[name] = f.Type
		}
	}
	return fields
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number, without quotes or a point"
	case reflect.Float64:
		return "a number such as 0.2, without quotes"
	case reflect.String:
		return "text, in quotes if it starts with a brace"
	case reflect.Slice:
		return "a list, and for each element " + describe(t.Elem())
	default:
		return `lines of "key: value"`
	}
}

// pairs yields the keys and values of a mapping, and nothing for another node.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(n.Content, 2) {
			if n.Kind != yaml.MappingNode || !yield(pair[0], dealias(pair[1])) {
				return
			}
		}
	}
}

func dealias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
