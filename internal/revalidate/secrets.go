package revalidate

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// shortestSecret keeps a scheme such as "Bearer", or a value such as "1", from
// passing for a credential.
const shortestSecret = 8

// secrets lists what must not reach a disk, in each spelling that a reply may give it.
// Sent is the request as it left, to which the base transport may have added, or nil.
func (x *Exchange) secrets(sent *http.Request) (spellings []string) {
	if !x.cache.store.OnDisk() {
		return nil
	}
	secrets := secretsOf(&x.url, x.header)
	if sent != nil && sent.URL != nil {
		secrets = append(secrets, secretsOf(sent.URL, sent.Header)...)
	}
	for _, s := range secrets {
		if len(s) >= shortestSecret {
			spellings = append(spellings, s, url.QueryEscape(s), strings.ReplaceAll(s, "/", `\/`))
		}
	}
	slices.Sort(spellings)
	return slices.Compact(spellings)
}

// secretsOf lists what may be credentials in a request.
func secretsOf(u *url.URL, h http.Header) []string {
	password, _ := u.User.Password()
	basicUser, basicPassword, _ := (&http.Request{Header: h}).BasicAuth()
	secrets := []string{basicSecret(u.User.Username(), password), basicSecret(basicUser, basicPassword)}
	for name, values := range h {
		if mayBeSecret(name) {
			secrets = append(secrets, splitAtAny(strings.Join(values, " "), ` ,;="`)...)
		}
	}
	// url.ParseQuery would skip a field with a semicolon, and lose how a value was escaped.
	for _, field := range splitAtAny(u.RawQuery, "&;") {
		if name, value, _ := strings.Cut(field, "="); isSecretParam(name) {
			plain, _ := url.QueryUnescape(value)
			secrets = append(secrets, value, plain)
		}
	}
	return secrets
}

// basicSecret is the password, unless that is a placeholder beside a key that is sent
// as the user. A real user's name is in many replies, and no secret.
func basicSecret(user, password string) string {
	if len(password) < shortestSecret || password == "x-oauth-basic" || password == "api_token" {
		return user
	}
	return password
}

func splitAtAny(text, separators string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) })
}

func isSecretParam(name string) bool {
	switch name = strings.ToLower(name); name {
	case "sig", "pass", "pwd", "appid":
		return true
	}
	name = strings.NewReplacer("authoriz", "auth", "author", "", "keyword", "").Replace(name)
	return grantsAccess(name) || strings.Contains(name, "signature")
}

// repeatsAny reports whether a reply holds one of the secrets, as a link to the next
// page does when the credential is in the query. A body that cannot be read may.
func (e *entry) repeatsAny(secrets []string) bool {
	if len(secrets) == 0 {
		return false
	}
	var head bytes.Buffer
	_ = e.header.Write(&head) // a Buffer takes everything
	body, readable := e.plainBody()
	return !readable || slices.ContainsFunc(secrets, func(s string) bool {
		return bytes.Contains(head.Bytes(), []byte(s)) || bytes.Contains(body, []byte(s))
	})
}
