package providers

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throttle/throttle/internal/urlpath"
	"github.com/throttle/throttle/quota"
)

// template is a parsed [Template]: one function for each piece of text and each
// value, which it takes from a request or a reply.
type template[M request | reply] []func(*M) string

func parseTemplate[M request | reply](text Template, value func(name string) (func(*M) string, error)) (template[M], error) {
	var t template[M]
	for rest := string(text); rest != ""; {
		plain, after, opens := strings.Cut(rest, "{")
		name, after, closes := strings.Cut(after, "}")
		if opens != closes || strings.Contains(plain, "}") {
			return nil, fmt.Errorf("the braces of %q do not pair up", text)
		}
		if plain != "" {
			t = append(t, func(*M) string { return plain })
		}
		if opens {
			f, err := value(name)
			if err != nil {
				return nil, err
			}
			t = append(t, f)
		}
		rest = after
	}
	return t, nil
}

// fill returns the text, and whether the message had every value.
func (t template[M]) fill(message *M) (text string, complete bool) {
	complete = true
	for _, piece := range t {
		s := piece(message)
		text, complete = text+s, complete && s != ""
	}
	return text, complete
}

// number returns the text as a number, if it is one that a quota could hold.
func (t template[M]) number(message *M) (n float64, ok bool) {
	text, complete := t.fill(message)
	n, ok = parseNumber(text)
	return n, ok && complete
}

func parseNumber(text string) (n float64, ok bool) {
	const largest = 1e15 // as for a quota.Limit
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return n, err == nil && n >= 0 && n <= largest
}

func (t Template) isConstant() bool { return t != "" && !strings.Contains(string(t), "{") }

var valueInBraces = regexp.MustCompile(`\{[^{}]*\}`)

// with returns the text as it would be if each of its values were the sample. It
// shows whether the text around the values makes sense.
func (t Template) with(sample string) string {
	return valueInBraces.ReplaceAllLiteralString(string(t), sample)
}

// request is a request whose values are being read.
type request struct {
	*http.Request
	match urlpath.Match
	quota string
	body  *document // read when first needed
}

func (r *request) bodyField(path string) string {
	if r.body == nil {
		r.body = requestDocument(r.Request)
	}
	value := first(r.body.fields(path))
	return strings.Clone(value[:min(len(value), maxKey)]) // a key must not keep the body alive
}

// maxKey is how much of a body's field counts.
const maxKey = 256

func first(values []string) string { return cmp.Or(values...) }

// requestTemplate parses a template of a route's pattern, or of a scope if that is nil.
func (b *builder) requestTemplate(field string, text Template, p *urlpath.Pattern) template[request] {
	t, err := parseTemplate(text, func(name string) (func(*request) string, error) {
		if p != nil {
			if f := routeValue(name, p); f != nil {
				return f, nil
			}
		}
		return requestValue(name)
	})
	b.check(field, err)
	return t
}

// keyTemplate is a requestTemplate that tells calls apart. With its braces left out
// it would be a constant, and silently put them all together.
func (b *builder) keyTemplate(field string, text Template, p *urlpath.Pattern) template[request] {
	if name := string(text); text.isConstant() {
		if _, err := requestValue(name); err == nil || p != nil && routeValue(name, p) != nil {
			b.failf(field, "want the value in braces: {%s}", name)
		}
	}
	return b.requestTemplate(field, text, p)
}

// routeValue returns nil unless the value is one that only a route has.
func routeValue(name string, p *urlpath.Pattern) func(*request) string {
	switch i := slices.Index(p.Names, name); {
	case i >= 0 && name != "":
		return func(r *request) string { return r.match.Values[i] }
	case name == "quota":
		return func(r *request) string { return r.quota }
	case name == "endpoint":
		return func(r *request) string {
			below := urlpath.AppendTemplate(make([]byte, 0, 128), r.match.Rest, isPrivate)
			return methodOf(r.Request) + " " + p.Template + string(below)
		}
	}
	return nil
}

// isPrivate reports whether a path's segment is to be kept out of logs.
func isPrivate(segment string) bool { return !urlpath.IsWord(segment) && !urlpath.IsVersion(segment) }

func requestValue(name string) (func(*request) string, error) {
	switch kind, key, _ := strings.Cut(name, "."); {
	case name == "credential":
		return func(r *request) string { return DefaultScope(r.Request).Credential }, nil
	case name == "tokens":
		return func(r *request) string { return strconv.Itoa(promptOf(r.Request).input) }, nil
	case key == "":
	case kind == "header":
		return func(r *request) string { return r.Header.Get(key) }, checkHeaderName(key)
	case kind == "body" && strings.HasPrefix(key, "$."): // brackets may be a form's
		return nil, errJSONPath
	case kind == "query":
		return func(r *request) string { return formValue(r.URL.RawQuery, key) }, nil
	case kind == "body":
		return func(r *request) string { return r.bodyField(key) }, nil
	case kind == "param":
		return func(r *request) string {
			if value := formValue(r.URL.RawQuery, key); value != "" {
				return value
			}
			return r.bodyField(key)
		}, nil
	case kind == "path":
		n, err := strconv.Atoi(key)
		if err != nil || n < 1 {
			return nil, fmt.Errorf("in {%s}, want the number of a segment, from 1", name)
		}
		return func(r *request) string { return nthSegment(urlpath.Of(r.URL), n) }, nil
	}
	return nil, fmt.Errorf("a request has no value {%s}: want a wildcard of each pattern, path.N, header.NAME, "+
		"query.NAME, body.PATH, param.NAME, credential or tokens, or in a route endpoint or quota", name)
}

var (
	headerName = regexp.MustCompile(`^[\w.-]+$`)
	// jsonPathSyntax is how JSONPath and jq write a path. To gjson it is a key that no body has.
	jsonPathSyntax = regexp.MustCompile(`^\$?\.|\[(\d*|\*)\]`)
	errJSONPath    = errors.New(`want a path such as "body.errors.0.code", or "body.errors.#.code" for every element`)
)

func checkHeaderName(name string) error {
	if !headerName.MatchString(name) {
		return fmt.Errorf("%q is not the name of a header", name)
	}
	return nil
}

func nthSegment(path string, n int) string {
	segment, rest := urlpath.Cut(path)
	for ; n > 1 && segment != ""; n-- {
		segment, rest = urlpath.Cut(rest)
	}
	return segment
}

// reply is a reply whose values are being read.
type reply struct {
	*http.Response
	body *document // read when first needed
}

func (r *reply) document() *document {
	if r.body == nil {
		r.body = replyDocument(r.Response)
	}
	return r.body
}

// timeUntil reads a time that the reply names, in any form that Retry-After may
// take. It returns [quota.Unknown] for anything else.
func (r *reply) timeUntil(text string) time.Duration {
	return parseWait(text, r.Header["Date"])
}

func parseWait(text string, date []string) time.Duration {
	var report quota.Report
	report.Parse(http.Header{"Retry-After": {text}, "Date": date}, time.Now())
	return report.RetryAfter
}

func (b *builder) replyTemplate(field string, text Template) template[reply] {
	t, err := parseTemplate(text, func(name string) (func(*reply) string, error) {
		values, err := replyValues(name)
		return func(r *reply) string { return first(values(r)) }, err
	})
	b.check(field, err)
	return t
}

// timeTemplate is a replyTemplate whose text is a time.
func (b *builder) timeTemplate(field string, text Template) func(*reply) time.Duration {
	t := b.replyTemplate(field, text)
	isTime := func(sample string) bool { return parseWait(text.with(sample), nil) != quota.Unknown }
	// Several values may be the parts of an instant, which no sample fits.
	if text != "" && strings.Count(string(text), "{") <= 1 && !slices.ContainsFunc([]string{"1", "2006-01-02", "2006-01-02T15:04:05"}, isTime) {
		b.check(field, errors.New(`want a time such as "30s", or a value such as "{body.retry_after}" or "{body.wait}ms"`))
	}
	return func(r *reply) time.Duration {
		if text, complete := t.fill(r); complete && text != "" {
			return r.timeUntil(text)
		}
		return quota.Unknown
	}
}

// checkNumber makes sure that a template can give a number.
func (b *builder) checkNumber(field string, text Template) {
	if _, ok := parseNumber(text.with("1")); text != "" && !ok {
		b.failf(field, "want a number from 0 up, or a value in braces, without arithmetic, not %q", text)
	}
}

func replyValues(name string) (func(*reply) []string, error) {
	switch kind, key, _ := strings.Cut(name, "."); {
	case name == "status":
		return func(r *reply) []string { return []string{strconv.Itoa(r.StatusCode)} }, nil
	case name == "code":
		return errorCodes, nil
	case name == "body":
		return func(r *reply) []string { return []string{r.document().text} }, nil
	case key == "":
	case kind == "header":
		return func(r *reply) []string { return r.Header.Values(key) }, checkHeaderName(key)
	case kind == "body" && jsonPathSyntax.MatchString(key):
		return nil, errJSONPath
	case kind == "body":
		return func(r *reply) []string { return r.document().fields(key) }, nil
	}
	return nil, fmt.Errorf("a reply has no value %q: want status, header.NAME, body, body.PATH or code", name)
}

// codeFields are where APIs put an error's code: Google, AWS, OpenAI, Microsoft,
// Salesforce, Matrix, GraphQL servers, and the many that copy one of them.
var codeFields = strings.Fields(`error error.code error.type error.status error.reason error.errors.#.reason
	error.details.#.reason errors.#.code errors.#.extensions.code code Code __type Error.Code errorCode error_code errcode`)

// errorCodes returns every code of an error, without what AWS adds around it, as in
// "com.amazon#Throttling", "Throttling:http://..." and "Throttling;Sender".
func errorCodes(r *reply) []string {
	codes := slices.Concat(r.Header["X-Amzn-Errortype"], r.Header["X-Amzn-Query-Error"], r.document().fields(codeFields...))
	for i, code := range codes {
		if end := strings.IndexAny(code, ":;"); end >= 0 {
			code = code[:end]
		}
		codes[i] = code[strings.LastIndexByte(code, '#')+1:]
	}
	return codes
}
