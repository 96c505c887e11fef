package proxyconfig

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Address is a place to listen: "HOST:PORT", a port on loopback, "unix:PATH" or "off".
// The zero Address was not given.
type Address struct{ Network, Addr string }

// Off is the Address that says not to listen.
var Off = Address{Addr: "off"}

// Off reports whether there is nothing to listen on.
func (a Address) Off() bool { return a.Network == "" }

// Fixed reports whether a names one place, which port 0 does not.
func (a Address) Fixed() bool { return !a.Off() && !strings.HasSuffix(a.Addr, ":0") }

func (a Address) String() string {
	if a.Network == "unix" {
		return "unix:" + a.Addr
	}
	return a.Addr
}

// MarshalText implements encoding.TextMarshaler.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(data []byte) error {
	text := strings.TrimSpace(string(data))
	if strings.EqualFold(text, "off") || strings.EqualFold(text, "false") {
		*a = Off
		return nil
	}
	if path, ok := strings.CutPrefix(text, "unix:"); ok && path != "" {
		*a = Address{"unix", strings.TrimPrefix(path, "//")}
		return nil
	}
	if !strings.Contains(text, ":") {
		text = "127.0.0.1:" + text
	}
	_, port, err := net.SplitHostPort(text)
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil || strings.ContainsAny(text, "/ ") {
		return fmt.Errorf("want an address such as 127.0.0.1:8787 or unix:/run/throttle.sock, not %.100q", data)
	}
	*a = Address{"tcp", text}
	return nil
}

// URL is the root of an API. Its host is in lower case, and its path has no final slash.
type URL struct{ *url.URL }

// UnmarshalText implements encoding.TextUnmarshaler. Its errors leave the text out,
// which may hold a secret.
func (u *URL) UnmarshalText(data []byte) error {
	parsed, err := url.Parse(strings.TrimRight(strings.TrimSpace(string(data)), "/"))
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return errors.New("want a URL such as https://api.example.com")
	}
	if _, err := strconv.ParseUint(cmp.Or(parsed.Port(), "0"), 10, 16); err != nil {
		return errors.New("the URL's port is out of range")
	}
	if parsed.User != nil {
		return errors.New("the URL has a user or password, but the proxy holds no credentials: callers send their own")
	}
	if parsed.RawQuery != "" || parsed.Fragment != "" {
		return errors.New("the URL cannot have a query or a fragment")
	}
	parsed.Host = strings.ToLower(parsed.Host)
	u.URL = parsed
	return nil
}

// Size is a number of bytes, written as in "32MiB" or "1 GB".
type Size int64

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(data []byte) error {
	text := strings.TrimSpace(string(data))
	// ParseBytes drops commas, and so would read 1,5GB as 15GB.
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64/2 || strings.Contains(text, ",") {
		return fmt.Errorf("want a size such as 32MiB, not %.100q", data)
	}
	*s = Size(n)
	return nil
}

// Duration is a time of zero or more, written as in "30s".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(data []byte) error {
	parsed, err := time.ParseDuration(strings.TrimSpace(string(data)))
	if err != nil || parsed < 0 {
		return fmt.Errorf("want a duration such as 30s or 5m, not %.100q", data)
	}
	*d = Duration(parsed)
	return nil
}
