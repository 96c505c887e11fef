package providers_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/providers"
)

func TestDefaultScopeHost(t *testing.T) {
	for url, want := range map[string]string{
		"https://API.Test:443/a": "api.test",
		"http://api.test:80/a":   "api.test",
		"http://api.test:443/a":  "api.test:443",
		"https://[::1]:443/a":    "[::1]",
		"https://api.test:8443":  "api.test:8443",
	} {
		assert.Equal(t, providers.Scope{Host: want}, providers.DefaultScope(request(t, "GET "+url, "")), url)
	}
}

func TestDefaultScopeFindsATokenAnywhere(t *testing.T) {
	want := providers.Scope{Host: "api.test", Credential: "s3cret"}
	for _, h := range lines(
		"Authorization: Bearer ", "Authorization: token ", "Authorization: bearer   ", "Authorization: ", "X-Api-Key: ",
		"Api-Key: ", "Apikey: ", "Private-Token: ", "Job-Token: ", "X-Shopify-Access-Token: ", "X-Goog-Api-Key: ",
		"X-Auth-Token: ", "Ocp-Apim-Subscription-Key: ", "X-Authorization: Bearer ",
	) {
		r := request(t, "GET /a?token=page2", "", h+"s3cret", "Idempotency-Key: 1", "X-Csrf-Token: 2")
		assert.Equal(t, want, providers.DefaultScope(r), h)
		assert.Zero(t, testing.AllocsPerRun(10, func() { providers.DefaultScope(r) }), h)
	}
	for _, query := range lines("access_token=s3cret", "a=1&apiKey=s3cret", "key=s%33cret", "key=item&api_key=s3cret&token=page2") {
		assert.Equal(t, want, providers.DefaultScope(request(t, "GET /a?"+query, "", "Proxy-Authorization: Basic eA==")), query)
	}
}

func TestDefaultScopeKeepsTheStablePart(t *testing.T) {
	const auth = "Authorization: "
	for name, c := range map[string]struct{ first, again, other string }{
		"JWT": {
			auth + "Bearer " + jwt(`{"iss":"a","sub":"x","iat":1}`), auth + "Bearer " + jwt(`{"iat":2,"sub":"x","iss":"a"}`),
			auth + "Bearer " + jwt(`{"iss":"a","sub":"y","iat":1}`),
		},
		"JWT with a numeric issuer": {
			auth + "Bearer " + jwt(`{"iss":7,"exp":1}`), auth + "Bearer " + jwt(`{"iss":"7","exp":2}`), auth + "Bearer " + jwt(`{"iss":8}`),
		},
		"JWT with other claims": {
			"X-Auth-Token: " + jwt(`{"uid":1,"jti":"a"}`), "X-Auth-Token: " + jwt(`{"uid":1,"jti":"b"}`), "X-Auth-Token: " + jwt(`{"uid":2}`),
		},
		"not a JWT": {auth + "Bearer eyJ.!.a", auth + "token eyJ.!.a", auth + "Bearer eyJ.!.b"},
		"SigV4": {
			auth + "AWS4-HMAC-SHA256 Credential=K1/20260101/eu/s3/aws4_request, SignedHeaders=host;date, Signature=1",
			auth + "AWS4-HMAC-SHA256 Credential=K1/20260102/eu/s3/aws4_request,SignedHeaders=host,Signature=2",
			auth + "AWS4-HMAC-SHA256 Credential=K2/20260101/eu/s3/aws4_request, SignedHeaders=host;date, Signature=1",
		},
		"key and signature": {auth + "SharedKey a:MQ==", auth + "SharedKey a:Mg==", auth + "SharedKey b:MQ=="},
		"OAuth 1": {
			auth + `OAuth oauth_consumer_key="c", oauth_nonce="1", oauth_token="t"`, auth + `OAuth oauth_token="t",oauth_nonce="2",oauth_consumer_key="c"`,
			auth + `OAuth oauth_consumer_key="c", oauth_nonce="1", oauth_token="u"`,
		},
		"Digest":         {auth + `Digest username="a", nc=1`, auth + `Digest username="a", nc=2`, auth + `Digest username="b", nc=1`},
		"Hawk":           {auth + `Hawk id="a", ts="1"`, auth + `Hawk id="a", ts="2"`, auth + `Hawk id="b", ts="1"`},
		"HTTP signature": {auth + `Signature keyId="a",signature="1"`, `Signature: keyId="a",signature="2"`, auth + `Signature keyId="b"`},
		"RFC 9421": {
			`Signature-Input: s=("@path");created=1;keyid="a"`, `Signature-Input: s=("@path");created=2;keyid="a"`,
			`Signature-Input: s=("@path");created=1;keyid="b"`,
		},
	} {
		scope := func(h string) providers.Scope { return providers.DefaultScope(request(t, "GET /a", "", h)) }
		assert.Equal(t, scope(c.first), scope(c.again), name)
		assert.NotEqual(t, scope(c.first), scope(c.other), name)
	}
}

func TestDefaultScopeReadsTheURL(t *testing.T) {
	basic := request(t, "GET /a", "")
	basic.SetBasicAuth("u", "p")
	assert.Equal(t, providers.DefaultScope(basic), providers.DefaultScope(request(t, "GET https://u:p@api.test/a", "")))
	assert.Equal(t, "K1", providers.DefaultScope(request(t, "GET /a?X-Amz-Credential=K1%2F20260101%2Feu", "")).Credential)
}

func TestDefaultScopeWithSeveralCredentials(t *testing.T) {
	r := request(t, "GET /a", "", "Authorization: Bearer user", "X-Auth-Token: other", "Api-Key: gateway")
	for range 20 {
		assert.Equal(t, providers.Scope{Host: "api.test", Credential: "user", Account: "gateway"}, providers.DefaultScope(r))
	}
}

func TestDefaultScopeReadsAVendorsKeyLast(t *testing.T) {
	for _, h := range lines("Fastly-Key: k", "Circle-Token: k", "X-App-Key: k", "Dd-Application-Key: k") {
		scope := func(url string, others ...string) providers.Scope {
			return providers.DefaultScope(request(t, "GET "+url, "", append(others, h)...))
		}
		assert.Equal(t, providers.Scope{Host: "api.test", Credential: "k"}, scope("/a"), h)

		// A store knows these requests by their other credential.
		other := providers.Scope{Host: "api.test", Credential: "other"}
		assert.Equal(t, other, scope("/a", "Authorization: Bearer other"), h)
		assert.Equal(t, other, scope("/a", "X-Api-Key: other"), h)
		assert.Equal(t, other, scope("/a?api_key=other"), h)
	}
}

func TestDefaultScopeTellsTenantsApart(t *testing.T) {
	scope := func(headers ...string) providers.Scope {
		return providers.DefaultScope(request(t, "GET /a", "", append(headers, "Authorization: Bearer app")...))
	}
	for _, h := range lines("Xero-Tenant-Id: ", "X-Tenant-Id: ", "X-Tenant: ") {
		assert.Equal(t, providers.Scope{Host: "api.test", Credential: "app", Account: "a"}, scope(h+"a"), h)
		assert.NotEqual(t, scope(h+"a", "Api-Key: gateway"), scope(h+"b", "Api-Key: gateway"), h)
		assert.NotEqual(t, scope(h+"a", "Api-Key: gateway"), scope(h+"a", "Api-Key: another"), h)
	}
	assert.Equal(t, scope(), scope("X-Request-Id: 1", "X-Partition-Key: 2", "X-Page-Token: 3"))
}
