package quota

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// searchEvery bounds how long a new header can go unseen. It is prime, so that
	// a loop over a few endpoints does not show the search the same one each time.
	searchEvery = 17
	// fewHeaders are searched as quickly as the known names are looked up.
	fewHeaders = 12
	// maxNames keeps the look-ups quicker than a search.
	maxNames = 24
)

// alwaysLookedUp are the names that change what a reply means even if they come only once.
var alwaysLookedUp = []*meaning{parseKey("Age"), parseKey("X-From-Cache"), parseKey("Retry-After")}

// Parser is a faster [Report.Parse] for the successful replies of one API. It
// remembers which headers mattered, and looks those up instead of searching a
// reply's two dozen for every dialect.
//
// It searches whenever the number of other headers changes, and every 17th reply
// anyway. So it can overlook a header only if it has not met that name before,
// and another header is missing from the same reply. Give a refusal to
// [Report.Parse], which overlooks nothing.
//
// The zero Parser is ready, and it is safe for concurrent use.
type Parser struct {
	names   atomic.Pointer[[]*meaning] // that have mattered, sorted; replaced and never changed
	others  atomic.Int32               // the headers that did not, in the reply last searched
	replies atomic.Uint32
}

// Parse replaces r with what a reply's headers say, as [Report.Parse] does.
func (p *Parser) Parse(r *Report, h http.Header, now time.Time) {
	if len(h) <= fewHeaders {
		r.Parse(h, now)
		return
	}
	headers := make([]header, 0, usualHeaders)
	due, names := p.replies.Add(1)%searchEvery == 0, p.names.Load()
	if names != nil && !due {
		if found := lookUp(headers, h, *names); len(h)-len(found) == int(p.others.Load()) {
			r.read(h, found, now)
			return
		}
	}
	headers = search(headers, h)
	if names != nil || due { // an API that is called only a few times costs no memory
		p.remember(names, headers, len(h)-len(headers))
	}
	r.read(h, headers, now)
}

// lookUp appends the headers of h that have one of the names.
func lookUp(headers []header, h http.Header, names []*meaning) []header {
	for _, m := range names {
		if lines := h[m.key]; usable(lines) {
			headers = append(headers, header{m, lines})
		}
	}
	return headers
}

// remember adds the names that a search found to those known before it.
func (p *Parser) remember(known *[]*meaning, found []header, others int) {
	names := alwaysLookedUp
	if known != nil {
		names = *known
	}
	before := len(names)
	for _, h := range found {
		if !slices.ContainsFunc(names, func(m *meaning) bool { return m.key == h.key }) && len(names) <= maxNames {
			names = append(slices.Clip(names), h.meaning)
		}
	}
	switch {
	case len(names) > maxNames:
		p.names.Store(nil)
	case len(names) > before || known == nil:
		p.names.Store(new(slices.SortedFunc(slices.Values(names), compareNames)))
	}
	p.others.Store(int32(others))
}
