package fakeserver

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Persona is an API for a [Server] to imitate: which limits a request draws on, and how
// the server words its replies. The personas are the types of this package.
type Persona interface {
	// open returns one server's behaviour and its default limits.
	open() (api, []Limit)
}

type api interface {
	// owner names whose quota c spends.
	owner(c *call) string
	charges(c *call) []charge
	serve(c *call) reply
	refuse(c *call) reply
	// advertise adds the quota headers, to successes and refusals alike.
	advertise(c *call, h http.Header)
}

// A tagger is an api that answers conditional requests, and may charge less for a 304.
type tagger interface {
	// tag gives a reply its ETag, or makes it a 304.
	tag(c *call, rep reply) reply
}

// A call is a request on its way through the server.
type call struct {
	*http.Request
	number int
	body   []byte
	tail   []byte // what follows body, if a handler is to get it
	owner  string
	linger time.Duration // from the verdict to the reply's delivery
	early  reply         // worked out before the verdict, if its status is not 0

	now      time.Time // the server's clock at the verdict
	readings []reading
	refusal  *reading // nil if admitted
	slots    []*slotMeter
}

// reading returns the state of the named limit, or nil if c did not draw on it.
func (c *call) reading(name string) *reading {
	for i := range c.readings {
		if c.readings[i].name == name {
			return &c.readings[i]
		}
	}
	return nil
}

// credential returns the first of the headers that is set, without its scheme.
func (c *call) credential(headers ...string) string {
	for _, name := range headers {
		if v := c.Header.Get(name); v != "" {
			return v[strings.IndexByte(v, ' ')+1:]
		}
	}
	return ""
}

func (c *call) writes() bool {
	return c.Method != http.MethodGet && c.Method != http.MethodHead && c.Method != http.MethodOptions
}

func (c *call) conditional() bool {
	return !c.writes() && c.Header.Get("If-None-Match")+c.Header.Get("If-Modified-Since") != ""
}

// id makes an identifier for an object that c creates.
func (c *call) id(prefix string) string { return prefix + strconv.Itoa(c.number) }

// rounded is the time d after the verdict, rounded up to a whole second.
func (c *call) rounded(d time.Duration) time.Time {
	return c.now.Add(d + time.Second - 1).Truncate(time.Second)
}

// epoch formats the time d after the verdict as whole Unix seconds.
func (c *call) epoch(d time.Duration) string { return strconv.FormatInt(c.rounded(d).Unix(), 10) }

// seconds formats d as whole seconds, rounded up.
func seconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}

// millis rounds d up to a whole millisecond.
func millis(d time.Duration) time.Duration {
	return (d + time.Millisecond - 1).Truncate(time.Millisecond)
}

func segments(path string) []string { return strings.Split(strings.Trim(path, "/"), "/") }

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

type reply struct {
	status int
	header http.Header
	body   string
}

func newReply(status int, contentType, body string) reply {
	return reply{status, http.Header{"Content-Type": {contentType}}, body}
}

func jsonReply(status int, body string) reply { return newReply(status, "application/json", body) }

func (r reply) with(name, value string) reply {
	r.header.Set(name, value)
	return r
}

// quote formats s as a JSON string.
func quote(s string) string {
	b, _ := json.Marshal(s) // a string always encodes
	return string(b)
}
