package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// maxLine bounds a row, in bytes.
const maxLine = 1 << 20

type line struct {
	number int
	text   string
}

// lines yields the lines of UTF-8 or UTF-16 text, however they end.
func lines(in io.Reader) iter.Seq2[line, error] {
	return func(yield func(line, error) bool) {
		r := bufio.NewReader(in)
		var text io.Reader = r
		switch start, _ := r.Peek(2); {
		case len(start) < 2:
		case string(start) == "\xff\xfe" || start[0] != 0 && start[1] == 0:
			text = &utf16Reader{in: r, order: binary.LittleEndian}
		case string(start) == "\xfe\xff" || start[0] == 0:
			text = &utf16Reader{in: r, order: binary.BigEndian}
		case string(start) == "\x1f\x8b" || string(start) == "PK":
			yield(line{}, errors.New("line 1: the file is compressed or a workbook: unpack it, or save it as CSV"))
			return
		}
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

// utf16Reader turns UTF-16 into UTF-8.
type utf16Reader struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	pending []byte
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	for len(u.pending) < len(p) {
		next, err := u.in.Peek(4)
		if len(next) < 2 {
			if len(u.pending) == 0 {
				return 0, err
			}
			break
		}
		r, size := rune(u.order.Uint16(next)), 2
		if utf16.IsSurrogate(r) && len(next) == 4 {
			r, size = utf16.DecodeRune(r, rune(u.order.Uint16(next[2:]))), 4
		}
		u.pending = utf8.AppendRune(u.pending, r)
		_, _ = u.in.Discard(size) // they are buffered
	}
	n := copy(p, u.pending)
	u.pending = u.pending[n:]
	return n, nil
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
