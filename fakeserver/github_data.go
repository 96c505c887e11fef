package fakeserver

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const githubDefaultPage, githubLargestPage = 30, 100

// GitHubData is objects and lists that can change while a server runs. Pass it to
// [WithHandler]. It pages lists as GitHub does, by the parameters page and per_page (30 by
// default, 100 at most) and with a Link header. Any other path is a 404.
//
// The zero value is empty and ready. It is safe for concurrent use.
type GitHubData struct {
	values sync.Map // path to string or []string
}

// Set puts a JSON value at a path, such as "/repos/o/r".
func (d *GitHubData) Set(path, value string) { d.values.Store(path, value) }

// SetList puts a list of JSON values at a path, such as "/repos/o/r/issues".
func (d *GitHubData) SetList(path string, items ...string) { d.values.Store(path, slices.Clone(items)) }

// ServeHTTP answers any method as a GET.
func (d *GitHubData) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	value, _ := d.values.Load(req.URL.Path)
	body, _ := value.(string)
	switch items, isList := value.([]string); {
	case isList:
		body = "[" + strings.Join(githubPage(w.Header(), req, items), ",") + "]"
	case value == nil:
		w.WriteHeader(http.StatusNotFound)
		body = `{"message":"Not Found","status":"404"}`
	}
	_, _ = io.WriteString(w, body) // a client that has left is not the server's fault
}

// githubPage returns the items that req asks for, and links to the other pages.
func githubPage(h http.Header, req *http.Request, items []string) []string {
	query := req.URL.Query()
	number := func(name string, otherwise int) int {
		if n, err := strconv.Atoi(query.Get(name)); err == nil && n > 0 {
			return n
		}
		return otherwise
	}
	page, size := number("page", 1), min(number("per_page", githubDefaultPage), githubLargestPage)
	last := (len(items) + size - 1) / size

	u := *req.URL
	if u.Scheme, u.Host = "http", req.Host; req.TLS != nil {
		u.Scheme = "https"
	}
	var links []string
	link := func(rel string, page int) {
		query.Set("page", strconv.Itoa(page))
		u.RawQuery = query.Encode()
		links = append(links, fmt.Sprintf("<%s>; rel=%q", &u, rel))
	}
	if page < last {
		link("next", page+1)
		link("last", last)
	}
	if page > 1 {
		link("prev", page-1)
		link("first", 1)
	}
	if links != nil {
		h.Set("Link", strings.Join(links, ", "))
	}
	if page > last {
		return nil
	}
	return items[(page-1)*size : min(page*size, len(items))]
}
