package sdk_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

func TestInstallation(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	privateKey := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})

	run(t, "tokens expire while calls wait", func(t *testing.T) {
		fake := strictGitHub(t)
		base := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path != "/app/installations/7/access_tokens" {
				r.Header.Set("Authorization", strings.Replace(r.Header.Get("Authorization"), "token", "Bearer", 1))
				return fake.RoundTrip(r)
			}
			token := fmt.Sprintf(`{"token":%q,"expires_at":%[1]q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
			return &http.Response{StatusCode: http.StatusCreated, Body: io.NopCloser(strings.NewReader(token))}, nil
		})
		client, err := sdk.NewInstallation(1, 7, privateKey, base)
		require.NoError(t, err)

		inParallel(t, 120, func(int) error { return send(client, http.MethodGet, "https://github.example/user") })
		assert.Equal(t, fakeserver.Counts{Arrived: 120, Served: 120}, fake.Counts())
	})
}
