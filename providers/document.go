package providers

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// A success is read only where a spec asks for it, and then to its end, because
// GraphQL servers put the cost after the data.
const (
	maxSuccessPeek  = 8 << 20
	successPatience = 30 * time.Second
)

// document is a body in which fields can be looked up.
type document struct {
	text  string
	field func(path string) []string // nil if the body has no fields
}

// fields returns the values at the paths. Objects and nulls are not values.
func (d *document) fields(paths ...string) (values []string) {
	if d.field != nil {
		for _, path := range paths {
			values = append(values, d.field(path)...)
		}
	}
	return values
}

// newDocument goes by the first character, since servers often mislabel errors.
func newDocument(body []byte) *document {
	d := &document{text: string(bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))))}
	switch {
	case strings.HasPrefix(d.text, "{"), strings.HasPrefix(d.text, "["):
		d.field = func(path string) []string { return jsonField(d.text, path) }
	case strings.HasPrefix(d.text, "<") && !isHTML(d.text):
		d.field = parseXML(d.text).field
	}
	return d
}

func isHTML(text string) bool {
	return strings.HasPrefix(http.DetectContentType([]byte(text[:min(len(text), 64)])), "text/html")
}

func requestDocument(r *http.Request) *document {
	d := newDocument(RequestBody(r, maxPromptPeek))
	kind, params, _ := mime.ParseMediaType(header(r.Header, "Content-Type")) // without one, the body decides
	switch {
	case kind == "multipart/form-data":
		d.field = func(name string) []string { return multipartField(d.text, params["boundary"], name) }
	case d.field == nil:
		d.field = func(name string) []string { return []string{formValue(d.text, name)} }
	}
	return d
}

func replyDocument(resp *http.Response) *document {
	var body []byte
	switch {
	case resp.StatusCode >= http.StatusBadRequest:
		if body = ReplyBody(resp); len(body) == maxReplyPeek && startsJSON(body) {
			// It was we who cut it short, and a code comes early. The last value may be a part.
			return newDocument(body[:bytes.LastIndexByte(body, ',')+1])
		}
	case resp.ContentLength <= maxSuccessPeek && !mentions(header(resp.Header, "Content-Type"), "multipart/"): // a deferred query's stream
		body = replyBody(resp, maxSuccessPeek, successPatience)
	}
	d := newDocument(body)
	if !strings.HasPrefix(d.text, "<") && !json.Valid([]byte(d.text)) {
		d.field = nil
	}
	return d
}

// startsJSON reports whether text is JSON that lacks only its end.
func startsJSON(text []byte) bool {
	return errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

func jsonField(text, path string) []string {
	result := gjson.Get(text, path)
	if !result.Exists() && text[0] == '[' {
		result = gjson.Get(text, "0."+path) // Salesforce and Gemini wrap an error in an array
	}
	// Each # of the path makes one level of lists, and the field itself may be a list.
	return appendScalars(nil, result, strings.Count(path, "#")+1)
}

func appendScalars(values []string, result gjson.Result, levels int) []string {
	switch {
	case result.IsArray() && levels > 0:
		for _, element := range result.Array() {
			values = appendScalars(values, element, levels-1)
		}
	case result.Type != gjson.JSON && result.Type != gjson.Null:
		values = append(values, result.String())
	}
	return values
}

// xmlTexts are the texts of an XML document.
type xmlTexts []xmlText

type xmlText struct{ path, text string } // the path is like ".Error.Code"

// parseXML returns nil for what is not well formed.
func parseXML(document string) (texts xmlTexts) {
	const maxPath = 256 // each element copies it
	var path string
	decoder := xml.NewDecoder(strings.NewReader(document))
	// Codes are ASCII, which reads the same whatever encoding is declared.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	for len(path) <= maxPath {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return texts
		} else if err != nil {
			break
		}
		switch token := token.(type) {
		case xml.StartElement:
			path += "." + token.Name.Local
		case xml.EndElement:
			path = strings.TrimSuffix(path, "."+token.Name.Local)
		case xml.CharData:
			if text := bytes.TrimSpace(token); len(text) > 0 {
				texts = append(texts, xmlText{path, string(text)})
			}
		}
	}
	return nil
}

// field returns the texts of the elements whose innermost names are the path.
func (texts xmlTexts) field(path string) (values []string) {
	path = "." + path
	for _, t := range texts {
		if strings.HasSuffix(t.path, path) {
			values = append(values, t.text)
		}
	}
	return values
}

func multipartField(text, boundary, name string) []string {
	for parts := multipart.NewReader(strings.NewReader(text), boundary); ; {
		part, err := parts.NextPart()
		if err != nil {
			return nil
		}
		if part.FormName() == name {
			value, _ := io.ReadAll(io.LimitReader(part, maxKey)) // a body cut short gives what it has
			return []string{string(value)}
		}
	}
}
