package revalidate

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// shortestSecret keeps a scheme such as "Bearer", or a value such as "1", from
// passing for a credential.
const shortestSecret = 8

// secretsOf lists what may be credentials in a request.
func secretsOf(u *url.URL, h http.Header) []string {
	password, _ := u.User.Password()
	secrets := []string{cmp.Or(password, u.User.Username())}
	for name, values := range h {
		if mayBeSecret(name) {
			secrets = append(secrets, strings.FieldsFunc(strings.Join(values, " "), func(r rune) bool {
				return strings.ContainsRune(` ,;="`, r)
			})...)
		}
	}
	for name, values := range u.Query() {
		if grantsAccess(name) && !containsAny(name, "author", "keyword") {
			secrets = append(secrets, values[0], url.QueryEscape(values[0]))
		}
	}
	return slices.DeleteFunc(secrets, func(s string) bool { return len(s) < shortestSecret })
}

// repeatsAny reports whether a reply holds one of the secrets, as a link to the next
// page does when the credential is in the query.
func (e *entry) repeatsAny(secrets []string) bool {
	var head bytes.Buffer
	_ = e.header.Write(&head) // a Buffer takes everything
	body := e.plainBody()
	return slices.ContainsFunc(secrets, func(s string) bool {
		return bytes.Contains(head.Bytes(), []byte(s)) || bytes.Contains(body, []byte(s))
	})
}
