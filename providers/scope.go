package providers

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// DefaultScope is the request's host, without regard to case or a default port,
// and its credential. That is taken from the first of these that has one:
//
//   - the headers: Authorization, a signature's key id, Private-Token, Job-Token,
//     and names that end in Api-Key, Access-Token, Auth-Token or the like;
//   - the URL's user and password;
//   - a query parameter such as access_token, api_key, key or token;
//   - a vendor's own header, such as Fastly-Key, Circle-Token or X-App-Key.
//
// One credential may act for several tenants, each with its own quota. A header
// that ends in Tenant-Id or Tenant, such as Xero-Tenant-Id, tells them apart.
//
// Of a credential that changes with each call, only the part that names its
// owner counts: a JWT's issuer and subject, or a signature's key id. Nothing is
// verified. A token's scheme ("Bearer", "token") does not count.
func DefaultScope(r *http.Request) Scope {
	s := Scope{Host: hostOf(r.URL), Credential: authorizationOwner(header(r.Header, "Authorization"))}
	// Behind a gateway a request has two credentials, and either may own the quota.
	var found ownerHeaders
	found.read(r.Header)
	switch key := found.key.owner; {
	case s.Credential == "":
		s.Credential = key
	case key != s.Credential:
		s.Account = key
	}
	if s.Credential == "" {
		s.Credential = cmp.Or(urlOwner(r.URL), found.vendorKey.owner)
	}
	if tenant := found.tenant.owner; s.Account == "" {
		s.Account = tenant
	} else if tenant != "" {
		s.Account += "\n" + tenant // no header holds a line break
	}
	return s
}

func hostOf(u *url.URL) string {
	host := strings.ToLower(u.Host)
	switch u.Scheme {
	case "https":
		return strings.TrimSuffix(host, ":443")
	case "http":
		return strings.TrimSuffix(host, ":80")
	}
	return host
}

// signerParams lists, for each scheme that signs every request afresh, the
// parameters that name the signer.
var signerParams = []struct {
	scheme string
	params []string
}{
	{"OAuth", []string{"oauth_consumer_key", "oauth_token"}},
	{"Digest", []string{"username", "username*"}},
	{"Hawk", []string{"id"}},
	{"MAC", []string{"id"}},
	{"Signature", []string{"keyId"}},
	{"hmac", []string{"username", "keyId", "id"}},
	{"EG1-HMAC-SHA256", []string{"client_token", "access_token"}},
}

// authorizationOwner returns the stable part of an Authorization header.
func authorizationOwner(value string) string {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(value), " ")
	if !ok {
		return tokenOwner(scheme)
	}
	rest = strings.TrimSpace(rest)
	if !strings.Contains(rest, "=") && !strings.Contains(rest, ":") {
		return tokenOwner(rest)
	}
	for _, s := range signerParams {
		if strings.EqualFold(scheme, s.scheme) {
			if id := params(rest, s.params...); id != "" {
				return id
			}
		}
	}
	// AWS Signature Version 4 and its imitations: Credential=key/date/region/...
	if credential := params(rest, "Credential"); credential != "" {
		id, _, _ := strings.Cut(credential, "/")
		return id
	}
	switch scheme {
	case "AWS", "OSS", "SharedKey", "SharedKeyLite", "HMAC", "hmac": // key:signature
		id, _, _ := strings.Cut(rest, ":")
		return id
	}
	return tokenOwner(rest)
}

// params joins the values that a list such as `a="1", b=2` has for the names.
func params(list string, names ...string) string {
	var joined string
	for _, name := range names {
		for param := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' || c == ';' || c == '&' }) {
			if key, value, _ := strings.Cut(param, "="); strings.EqualFold(strings.TrimSpace(key), name) {
				if joined != "" {
					joined += " "
				}
				joined += strings.Trim(value, `" `)
				break
			}
		}
	}
	return joined
}

// tokenOwner returns the stable claims of a JWT, and any other token as it is.
func tokenOwner(token string) string {
	const maxJWT = 16 << 10
	// A JWT starts with `{"` and a letter, in base64.
	if !strings.HasPrefix(token, "ey") || len(token) > maxJWT || strings.Count(token, ".") != 2 {
		return token
	}
	parts := strings.Split(token, ".")
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	var claims map[string]json.RawMessage
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return token
	}
	if issuer, subject := claims["iss"], claims["sub"]; issuer != nil || subject != nil {
		return "jwt " + strings.Trim(string(issuer), `"`) + " " + string(subject)
	}
	for _, volatile := range []string{"iat", "exp", "nbf", "jti", "nonce", "timestamp"} {
		delete(claims, volatile)
	}
	stable, _ := json.Marshal(claims) // just decoded, so it encodes
	return "jwt " + parts[0] + " " + string(stable)
}

// The ends of the names of headers that say whose quota a request spends. Not any
// -Key or -Token will do: with Idempotency-Key, each call would have its own limits.
var (
	keyHeaderSuffixes = []string{
		"Api-Key", "Apikey", "Api_Key", "Api-Token", "Access-Token", "Access-Key", "Auth-Token", "Auth-Key",
		"Private-Token", "Job-Token", "Deploy-Token", "Subscription-Key", "Server-Token", "Vault-Token", "Figma-Token",
	}
	// These count only if the request has no other credential. Add new names here:
	// above, they would change scopes under which a store has recorded spending.
	vendorKeySuffixes = []string{
		"Fastly-Key", "App-Key", "Application-Key", "Account-Key", "Client-Key", "License-Key", "Secret-Key", "User-Key",
		"Apitoken", "Authtoken", "App-Token", "Account-Token", "Subscription-Token", "User-Token",
		"Circle-Token", "Consul-Token", "Finnhub-Token", "Nomad-Token", "Riot-Token", "Shortcut-Token",
	}
)

// ownerHeaders is what a request's headers, other than Authorization, say of its owner.
type ownerHeaders struct{ key, vendorKey, tenant ownerHeader }

type ownerHeader struct{ name, owner string }

// offer keeps the first header by name, since the order of a map changes from call to call.
func (o *ownerHeader) offer(name, owner string) {
	if owner != "" && (o.name == "" || name < o.name) {
		o.name, o.owner = name, owner
	}
}

func (o *ownerHeaders) read(h http.Header) {
	for name, values := range h {
		endsIn := func(suffix string) bool { return hasSuffixFold(name, suffix) }
		switch {
		case len(values) == 0 || name == "Authorization" || name == "Proxy-Authorization":
		case name == "Signature" || name == "Signature-Input":
			o.key.offer(name, params(values[0], "keyId"))
		case endsIn("Authorization"):
			o.key.offer(name, authorizationOwner(values[0]))
		case endsIn("Tenant-Id") || endsIn("Tenantid") || endsIn("Tenant"):
			o.tenant.offer(name, values[0])
		case !endsIn("Key") && !endsIn("Token"): // spares most names the two lists
		case slices.ContainsFunc(keyHeaderSuffixes, endsIn):
			o.key.offer(name, tokenOwner(values[0]))
		case slices.ContainsFunc(vendorKeySuffixes, endsIn):
			o.vendorKey.offer(name, tokenOwner(values[0]))
		}
	}
}

func hasSuffixFold(s, suffix string) bool {
	return len(s) >= len(suffix) && strings.EqualFold(s[len(s)-len(suffix):], suffix)
}

// keyParams are in order of preference: the last few can also be plain data.
var keyParams = []string{
	"access_token", "private_token", "job_token", "auth_token", "oauth_token", "api_token", "api_key", "api-key",
	"apikey", "access_key", "subscription-key", "oauth_consumer_key", "x-amz-credential", "awsaccesskeyid",
	"client_id", "app_id", "appid", "key", "token",
}

// urlOwner returns the credential in a URL.
func urlOwner(u *url.URL) string {
	if u.User != nil {
		// As http.Client would send it, so that both spellings are one owner.
		password, _ := u.User.Password()
		return base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
	}
	best, owner := len(keyParams), ""
	for field := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(field, "=")
		i := slices.IndexFunc(keyParams[:best], func(p string) bool { return len(p) == len(name) && strings.EqualFold(p, name) })
		if i >= 0 && value != "" {
			best, owner = i, unescape(value)
		}
	}
	if owner != "" && keyParams[best] == "x-amz-credential" {
		owner, _, _ = strings.Cut(owner, "/")
	}
	return tokenOwner(owner)
}
