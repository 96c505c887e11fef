// Package statuspage shows why a [throttle.Transport]'s calls wait, as one web page
// and as JSON.
package statuspage

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/throttle/throttle"
)

// Handler serves the state of the transports, at any path. It answers with a page
// that refreshes itself and loads nothing else, or with one [throttle.Snapshot] of
// them all as JSON if the request accepts application/json, has the query
// format=json or a path that ends in ".json".
//
// It only reads, and checks no credentials: serve it where your other debugging
// pages are. From now on, and for as long as the handler is in use, it notes the
// transports' counts every five seconds for its chart. Nil transports are ignored.
func Handler(transports ...*throttle.Transport) http.Handler {
	h := &handler{transports: slices.DeleteFunc(slices.Clone(transports), func(t *throttle.Transport) bool { return t == nil })}
	h.history = newHistory(h.transports)
	return h
}

type handler struct {
	transports []*throttle.Transport
	history    *history
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page only reads", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Vary", "Accept")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", contentPolicy)

	// What fails from here on is the connection, so there is nobody left to tell.
	if snapshot := h.snapshot(); wantsJSON(r) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(snapshot)
	} else {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = writePage(w, snapshot, h.history.samples())
	}
}

func wantsJSON(r *http.Request) bool {
	accept := r.Header.Get("Accept")
	return r.URL.Query().Get("format") == "json" || strings.HasSuffix(r.URL.Path, ".json") ||
		strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html")
}

// snapshot adds up the transports. A flag is set if it is for any of them.
func (h *handler) snapshot() throttle.Snapshot {
	all := throttle.Snapshot{At: time.Now(), Lanes: []throttle.LaneState{}}
	for _, t := range h.transports {
		s := t.Snapshot()
		all.Paused, all.ShutDown, all.StoreDown = all.Paused || s.Paused, all.ShutDown || s.ShutDown, all.StoreDown || s.StoreDown
		all.Sent += s.Sent
		all.Throttled += s.Throttled
		all.Retried += s.Retried
		all.Refused += s.Refused
		all.Revalidated += s.Revalidated
		all.Merged += s.Merged
		all.Queued += s.Queued
		all.InFlight += s.InFlight
		all.Omitted += s.Omitted
		all.Lanes = append(all.Lanes, s.Lanes...)
	}
	slices.SortStableFunc(all.Lanes, func(a, b throttle.LaneState) int {
		return cmp.Or(cmp.Compare(b.Queued+b.BackingOff, a.Queued+a.BackingOff), cmp.Compare(b.InFlight, a.InFlight))
	})
	return all
}
