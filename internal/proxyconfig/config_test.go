package proxyconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/throttle/throttle/internal/testcert"
)

// upstreams gives each one's URL, API and limits.
func upstreams(t *testing.T, c *Config, err error) map[string]string {
	t.Helper()
	require.NoError(t, err)
	all := map[string]string{}
	for name, u := range c.Upstreams {
		all[name] = fmt.Sprint(u.URL, " ", u.API.Name, " ", u.Limits)
	}
	return all
}

func TestVersion1KeepsItsMeaning(t *testing.T) {
	dir := t.TempDir()
	testcert.Write(t, dir)
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	c, err := Load(filepath.Join(dir, "version1.yaml"))

	assert.Equal(t, map[string]string{
		"github":   "https://api.github.com github [100/s core: 4000/h]",
		"payments": "https://api.stripe.com stripe []",
		"llm":      "https://llm.example/v1 openai []",
		"acme":     "https://api.acme.example acme []",
	}, upstreams(t, c, err))
	assert.Equal(t, Address{"tcp", "127.0.0.1:9000"}, c.Listen)
	assert.Equal(t, Address{"tcp", "127.0.0.1:9001"}, c.Admin)
	assert.Equal(t, []string{"throttle.internal"}, c.AdminHosts)
	assert.Len(t, c.TLS.Certificate.Certificate, 1)
	assert.Equal(t, &Cache{filepath.Join(dir, "etags"), 1 << 30}, c.Cache)
	assert.Equal(t, &Redis{URL: "redis://127.0.0.1:6379/2", Prefix: "team:", Replicas: 3, FailClosed: true}, c.Redis)
	assert.Equal(t, Bounds{8 << 20, 100e6, 64 << 20, 5000, 100, Duration(10 * time.Second), Duration(time.Minute)}, c.Bounds)

	github := c.Upstreams["github"]
	assert.Equal(t, Address{"unix", filepath.Join(dir, "github.sock")}, github.Listen)
	assert.Equal(t, new(Duration(10*time.Minute)), github.MaxWait)
	assert.Equal(t, `["global-1@api.github.com": 50 concurrent]`, fmt.Sprint(github.GlobalLimits))
	assert.Equal(t, Fixed{github.GlobalLimits, new(500), new(3), 0.1, 0.2, true}, github.Fixed)
	assert.Equal(t, "[exports: 5/m]", fmt.Sprint(c.Upstreams["acme"].API.Limits))
}

func TestTheManualsExampleIsValid(t *testing.T) {
	page, err := os.ReadFile("../../docs/proxy.md")
	require.NoError(t, err)
	c, err := Parse("proxy.md", []byte(strings.Split(strings.Split(string(page), "```yaml")[1], "```")[0]))
	assert.Equal(t, "https://example.myshopify.com shopify []", upstreams(t, c, err)["shop"])
}

func TestWithoutAFileThePresetsAreServedOnLoopback(t *testing.T) {
	c, err := Load("")
	all := upstreams(t, c, err)
	assert.Equal(t, "127.0.0.1:8787", c.Listen.Addr)
	assert.Equal(t, "https://api.github.com github []", all["github"])
	assert.Equal(t, "https://api.openai.com openai []", all["openai"])
	assert.NotContains(t, all, "shopify", "each shop has its own host")
	for _, empty := range []string{"", "# nothing yet\n", "---\n", "{}", "upstreams:\nbounds:\n"} {
		c, err := Parse("f", []byte(empty))
		assert.Equal(t, all, upstreams(t, c, err), empty)
	}
}

const clean = `presets: false
upstreams:
  shop:
    url: https://a.myshopify.com
    limits: [100/s, "bulk: 5/m"]
`

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const json = "{\n\t\"presets\": false,\n\t\"upstreams\": {\n\t\t\"shop\": {\"url\":\"https://a.myshopify.com\", \"limits\": [\"100/s\", \"bulk: 5/m\"]}\n\t}\n}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":                 clean,
		"BOM":                   "\uFEFF" + clean,
		"BOM and a comment":     "\uFEFF# ours\n" + clean,
		"CRLF":                  strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":                utf16,
		"no final newline":      strings.TrimSpace(clean),
		"document markers":      "---\n" + clean + "---\n",
		"a limit unquoted":      strings.ReplaceAll(clean, `"`, ""),
		"a slash after the URL": strings.Replace(clean, "myshopify.com", "MyShopify.com/", 1),
		"a merge":               strings.Replace(clean, "url: https://a.myshopify.com", "<<: {url: 'https://a.myshopify.com'}", 1),
		"JSON":                  json,
		"JSON from Windows":     "\uFEFF" + strings.ReplaceAll(json, "\n", "\r\n"),
		"JSON from PHP":         strings.ReplaceAll(json, "/", `\/`),
	} {
		t.Run(name, func(t *testing.T) {
			c, err := Parse("f", []byte(text))
			assert.Equal(t, map[string]string{"shop": "https://a.myshopify.com shopify [100/s bulk: 5/m]"}, upstreams(t, c, err))
		})
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	const api = "upstreams:\n  api:\n    url: https://api.test\n"
	for text, want := range map[string]string{
		"\nlisen: 80":                              "line 2: lisen: unknown key; want one of admin,",
		"{\n\"listen\": 80,\n\"lisen\": 80}":       "line 3: lisen: unknown key",
		"\uFEFFadmin: 81\r\nlisten: 99999\r\n":     "line 2: listen: want an address",
		"listen: http://localhost:80":              "line 1: listen: want an address",
		"listen: off":                              "line 1: listen: cannot be off",
		"listen: 80\nadmin: 80":                    "line 2: admin: 127.0.0.1:80 is also the address of listen",
		"listen: 80\nlisten: 81":                   `line 2: mapping key "listen" already defined`,
		"version: 2\nnew_key: 1":                   "line 1: version: this release reads version 1",
		"listen: 80\n---\nadmin: 81":               "line 2: a second document",
		"upstreams:\n\tapi:":                       "line 2: found character that cannot start any token; want YAML with plain spaces and no tabs",
		"- listen":                                 `line 1: want lines of "key: value"`,
		"upstreams:\n  github:\n    url:":          "line 3: upstreams.github.url: has no value",
		"presets: false":                           "line 1: presets: is false, and there are no upstreams",
		"upstreams:\n  api:":                       "line 2: upstreams.api: needs a url",
		"upstreams:\n  a/b: {}":                    "line 2: upstreams.a/b: want a name",
		"upstreams:\n  a:\n    url: api.test":      "line 3: upstreams.a.url: want a URL",
		"upstreams: {a: {url: 'http://secret@a'}}": "line 1: upstreams.a.url: the URL has a user or password",
		"redis:\n  url: 'redis://:secret@a:b'":     "line 2: redis.url: want a URL",
		"cache: {dir: etags}":                      "line 1: cache.size: want a size",
		"cache:\n  size: 1,5GB":                    "line 2: cache.size: want a size",
		"tls: {cert: none.pem, key: none.pem}":     "line 1: tls: open none.pem",
		"bounds:\n  max_calls: 1.5":                "line 2: bounds.max_calls: want a whole number",
		"bounds:\n  max_calls: 0":                  "line 2: bounds.max_calls: must be more than 0",
		"bounds:\n  retry_body: 1GiB":              "line 2: bounds.retry_body: 1.0 GiB is more than",
		"tls:":                                     "line 1: tls: has no value",
		"presets:":                                 "line 1: presets: has no value",
		api + "    provider:":                      "line 4: upstreams.api.provider: has no value",
		api + "    limit: 1/s":                     "line 4: upstreams.api.limit: unknown key",
		api + "    limits:\n    - 1/s\n    - fast": "line 6: upstreams.api.limits[1]: ",
		api + "    limits:\n    - 1/s\n    -":      "line 6: upstreams.api.limits[1]: ",
		api + "    max_wait: 30":                   "line 4: upstreams.api.max_wait: want a duration",
		api + "    headroom: 2":                    "line 4: upstreams.api.headroom: ",
		api + "    provider: githb":                "line 4: upstreams.api.provider: no preset is named \"githb\"",

		api + "    limits:\n      a: 1/s\n      b: fast":                             "line 6: upstreams.api.limits.b: invalid limit",
		api + "    limits:\n      a: 1/s\n      b: [1/s]":                            "line 6: upstreams.api.limits.b: want a single value",
		api + "    global_limits:\n      a: 1/s\n      b:":                           "line 6: upstreams.api.global_limits.b: has no value",
		api + "    provider:\n      routes:\n      - mach: /x":                       "line 6: upstreams.api.provider.routes[0].mach: unknown key",
		api + "    provider:\n      limits:\n        a: 1/s\n        b: fast":        "line 7: upstreams.api.provider.limits",
		api + "    provider:\n      rules:\n      - status: 503\n        outcome: x": "line 7: upstreams.api.provider.rules[0].outcome: ",
	} {
		_, err := Parse("f.yaml", []byte(text))
		if assert.ErrorContains(t, err, "f.yaml: "+want, text) {
			assert.NotContains(t, err.Error(), "secret")
			assert.NotContains(t, err.Error(), "\n", "one mistake is one line")
		}
	}
}

func TestAFileOfTheWrongSizeIsNotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	for size, want := range map[int]string{0: "is empty", 2: "is empty", maxFileSize + 1: "larger than 1.0 MiB"} {
		require.NoError(t, os.WriteFile(path, []byte(strings.Repeat("\n", size)), 0o600))
		_, err := Load(path)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParse(f *testing.F) {
	sample, err := os.ReadFile("testdata/version1.yaml")
	require.NoError(f, err)
	for _, seed := range []string{clean, "a: &a [*a]", strings.Replace(string(sample), "tls:\n  cert: cert.pem\n  key: key.pem\n", "", 1)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "tls") {
			t.Skip("it would open files")
		}
		c, err := Parse("f", []byte(text))
		if err != nil {
			assert.True(t, strings.HasPrefix(err.Error(), "f: "), err)
			return
		}
		for _, u := range c.Upstreams {
			assert.NotEmpty(t, u.URL.Host)
			assert.NotEmpty(t, u.API.Name)
		}
	})
}
