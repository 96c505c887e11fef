package revalidate

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"github.com/throttle/throttle/etag"
)

// entry is a stored 200. docs/cache.md describes its encoding.
type entry struct {
	// variant stands for who asked, and for the headers that the reply's Vary names.
	variant etag.Key
	// portable says that the tag can be worked out for any credential: see githubTag.
	portable bool
	header   http.Header
	body     []byte
}

const entryLine = "%x %t\n"

func (e *entry) encode() []byte {
	var head bytes.Buffer
	fmt.Fprintf(&head, entryLine, e.variant[:], e.portable)
	_ = e.header.Write(&head) // a Buffer takes everything
	return slices.Concat(head.Bytes(), []byte("\r\n"), e.body)
}

var errUnreadable = errors.New("a stored reply cannot be read")

func decode(value []byte) (*entry, error) {
	var e entry
	var variant []byte
	rest := bytes.NewReader(value)
	r := bufio.NewReaderSize(rest, 512)
	if _, err := fmt.Fscanf(r, entryLine, &variant, &e.portable); err != nil || len(variant) != len(e.variant) {
		return nil, errUnreadable
	}
	header, err := textproto.NewReader(r).ReadMIMEHeader()
	if err != nil {
		return nil, errUnreadable // err would quote the header
	}
	e.variant, e.header, e.body = etag.Key(variant), http.Header(header), value[len(value)-rest.Len()-r.Buffered():]
	return &e, nil
}

// varies reports whether a reply's Vary names a header, or is "*" for name "*".
func varies(reply http.Header, name string) bool {
	for listed := range strings.SplitSeq(strings.Join(reply["Vary"], ","), ",") {
		if strings.EqualFold(strings.TrimSpace(listed), name) {
			return true
		}
	}
	return false
}

// lasting returns the headers of a reply that will still be true of a later one.
func lasting(reply http.Header) http.Header {
	h := canonical(reply)
	for name := range h {
		if isOfOneExchange(name) || reportsQuota(name) || grantsAccess(name) {
			delete(h, name)
		}
	}
	return h
}

func isOfOneExchange(name string) bool {
	switch name {
	case "Date", "Age", "Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length":
		return true
	}
	return containsAny(name, "request-id", "requestid")
}

func reportsQuota(name string) bool {
	return containsAny(name, "ratelimit", "rate-limit", "call-limit", "limit-info", "quota", "retry-after")
}

// grantsAccess is mayBeSecret for a reply, whose tokens may also lead to the next
// page, and which tells of a credential's scopes.
func grantsAccess(name string) bool {
	return mayBeSecret(name) && !containsAny(name, "next", "page", "continuation", "cursor", "sync", "scopes")
}

// describesBody reports whether a header of a 304 could be mistaken for the stored body's.
func describesBody(name string) bool {
	return name == "Content-Length" || name == "Content-Type" || name == "Content-Encoding" || name == "Transfer-Encoding"
}
