package main

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine bounds a row, in bytes.
const maxLine = 1 << 20

type line struct {
	number int
	text   string
}

// lines yields the lines of a text, however they end. The text is UTF-8, unless
// a byte order mark says UTF-16.
func lines(in io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		text := transform.NewReader(in, textunicode.BOMOverride(transform.Nop))
		scanner, number := bufio.NewScanner(text), 1
		scanner.Buffer(nil, maxLine)
		scanner.Split(splitLines)
		for ; scanner.Scan(); number++ {
			if !yield(line{number, strings.Trim(scanner.Text(), "\ufeff\x1a")}, nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(line{}, fmt.Errorf("line %d: it is longer than 1 MiB", number))
		} else if err != nil {
			yield(line{}, fmt.Errorf("line %d: %w", number, err))
		}
	}
}

// splitLines is bufio.ScanLines for CR as well as LF and CRLF.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// checkText names what a file is, if its first line shows that it is no text.
func checkText(first string) error {
	switch {
	case strings.HasPrefix(first, "\x1f\x8b"), strings.HasPrefix(first, "PK\x03\x04"):
		return errors.New("line 1: the file is compressed or a workbook: unpack it, or save it as CSV")
	case strings.Contains(first, "\x00"):
		return errors.New("line 1: the file is binary, or UTF-16 without a byte order mark: save it as UTF-8")
	}
	return nil
}

// separators are in the order to try: the rarer in a value, the sooner.
var separators = []rune{'\t', ';', '|', ',', ' '}

// split cuts a row into trimmed cells, without the empty ones at its end.
func split(text string, separator rune) (cells []string, err error) {
	if separator == ' ' {
		text = strings.TrimSpace(text)
	}
	switch {
	case strings.Contains(text, `"`):
		r := csv.NewReader(strings.NewReader(strings.TrimRight(text, " ")))
		r.Comma, r.TrimLeadingSpace, r.LazyQuotes = separator, separator != '\t', !unclosed(text, separator)
		if cells, err = r.Read(); err != nil {
			return nil, errors.New("a quotation mark is not closed")
		}
	case separator == ' ':
		cells = strings.Fields(text)
	default:
		cells = strings.Split(text, string(separator))
	}
	for i, cell := range cells {
		cells[i] = strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	if separator == ' ' {
		cells = joinTimes(cells)
	}
	return cells, nil
}

// unclosed reports whether the text ends inside a quoted cell.
func unclosed(text string, separator rune) (inside bool) {
	mayOpen := true
	for _, r := range text {
		switch {
		case r == '"' && (inside || mayOpen):
			inside, mayOpen = !inside, true
		case !inside && r != ' ' || r == separator:
			mayOpen = r == separator
		}
	}
	return inside
}
