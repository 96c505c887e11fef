package proxy_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
)

func (r *rig) admin(method, path string, headers ...string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(method, "http://127.0.0.1:8788"+path, nil), httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		if req.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			req.Host = pair[1]
		}
	}
	r.Admin(func() bool { return false }).ServeHTTP(w, req)
	synctest.Wait()
	return w
}

func (r *rig) snapshot() (s throttle.Snapshot) {
	require.NoError(r.t, json.Unmarshal(r.admin(http.MethodGet, "/status.json").Body.Bytes(), &s))
	return s
}

func TestStatusAndMetricsShowTheQueueAndNoSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "", nil)
		r.reload(api + "    limits: 1/m\n")
		r.get("/api?key=secret", "Authorization", "secret")
		r.get("/nowhere")
		waiting := r.startGet("/api?key=secret", "Authorization", "secret")

		assert.Equal(t, 1, r.snapshot().Queued)
		page, metrics := r.admin(http.MethodGet, "/").Body.String(), r.admin(http.MethodGet, "/metrics").Body.String()
		assert.Contains(t, page, "api.test")
		assert.Regexp(t, `throttle_queue_size\{.*upstream="api".*\} 1\n`, metrics)
		assert.Regexp(t, `throttle_outcomes_total\{.*"replied".*\} 1\n`, metrics)
		assert.Contains(t, metrics, "throttle_proxy_calls 1\n")
		assert.Contains(t, metrics, `throttle_proxy_errors_total{code="unknown_upstream"} 1`)
		assert.NotContains(t, page+metrics, "secret")
		assert.Equal(t, http.StatusOK, r.admin(http.MethodGet, "/healthz", "Host", "any.test").Code)
		<-waiting
	})
}

func TestPauseAndResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api, nil)
		require.Equal(t, http.StatusOK, r.admin(http.MethodPost, "/pause").Code)
		r.reload(several)
		old, added := r.startGet("/api/old"), r.startGet("/sub/added")
		time.Sleep(2 * time.Hour)
		assert.Empty(t, r.seen())
		r.admin(http.MethodPost, "/resume?upstream=api")
		assert.Equal(t, []string{"/old"}, r.paths())
		r.admin(http.MethodPost, "/resume")
		assert.Equal(t, http.StatusOK, (<-old).status)
		assert.Equal(t, http.StatusOK, (<-added).status)
	})
}

func TestForgetEndsALearnedPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, api+"    max_attempts: 1\n", refuseFirst())
		r.get("/api")
		waiting := r.startGet("/api")
		require.Equal(t, http.StatusOK, r.admin(http.MethodPost, "/forget?upstream=api").Code)
		assert.Zero(t, (<-waiting).took)
	})
}

func TestOnlyAnOperatorCanSteer(t *testing.T) {
	for name, c := range map[string]struct {
		method, path string
		headers      []string
		status       int
	}{
		"curl":                {"POST", "/pause", nil, 200},
		"localhost":           {"POST", "/pause", []string{"Host", "localhost:8788"}, 200},
		"a listed host":       {"POST", "/pause", []string{"Host", "Admin.test:8788"}, 200},
		"a link or an image":  {"GET", "/pause", nil, 405},
		"another site":        {"POST", "/pause", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		"another local port":  {"POST", "/pause", []string{"Sec-Fetch-Site", "same-site"}, 403},
		"an old browser":      {"POST", "/pause", []string{"Origin", "https://other.test"}, 403},
		"a rebound name":      {"POST", "/pause", []string{"Host", "other.test:8788", "Sec-Fetch-Site", "same-origin"}, 403},
		"a rebound reader":    {"GET", "/status.json", []string{"Host", "other.test:8788"}, 403},
		"an unknown upstream": {"POST", "/pause?upstream=apj", nil, 404},
		"a misspelt query":    {"POST", "/pause?upstrem=api", nil, 400},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, api+"admin_hosts: [admin.test]", nil)
			assert.Equal(t, c.status, r.admin(c.method, c.path, c.headers...).Code)
			assert.Equal(t, c.status == http.StatusOK, r.snapshot().Paused)
		})
	}
}
