package revalidate

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"strings"
)

// maxInflated bounds the work on a body that the caller asked to get compressed.
const maxInflated = 8 * MaxBody

// githubTag returns the tag that GitHub would give to a stored body, were it the
// answer to a request with these headers. GitHub has been seen to hash three of them
// and then the body, so its tags change with the token. That is not documented, and
// so is relied on only for a reply whose own tag it reproduces.
//
// Such a tag is a hash of the body. A 304 to it thus proves that the server would
// have sent these very bytes to this very credential.
func githubTag(request http.Header, e *entry) string {
	sum := sha256.New()
	for _, name := range []string{"Accept", "Authorization", "Cookie"} {
		if value := request.Get(name); value != "" {
			sum.Write([]byte(value + ":"))
		}
	}
	body, _ := e.plainBody() // if it cannot be read, the tag is not reproduced
	sum.Write(body)
	tag := `"` + hex.EncodeToString(sum.Sum(nil)) + `"`
	if strings.HasPrefix(e.header.Get("Etag"), "W/") {
		return "W/" + tag
	}
	return tag
}

// plainBody returns the body without its Content-Encoding, if it can.
func (e *entry) plainBody() (body []byte, readable bool) {
	switch strings.ToLower(e.header.Get("Content-Encoding")) {
	case "", "identity":
		return e.body, true
	case "gzip":
		if r, err := gzip.NewReader(bytes.NewReader(e.body)); err == nil {
			if plain, err := io.ReadAll(io.LimitReader(r, maxInflated+1)); err == nil && len(plain) <= maxInflated {
				return plain, true
			}
		}
	}
	return nil, false
}
