package statuspage

import (
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/throttle/throttle"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	page = template.Must(template.New("page").Funcs(template.FuncMap{
		"explain": explain, "standing": standing, "count": count, "percentLeft": percentLeft,
		"int64": func(n int) int64 { return int64(n) },
	}).Parse(pageText))

	// contentPolicy lets the page run its own script and style, and ask for itself again.
	contentPolicy = fmt.Sprintf("default-src 'none'; connect-src 'self'; img-src data:; style-src '%s'; script-src '%s'",
		digest(style), digest(script))
)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

func writePage(w io.Writer, s throttle.Snapshot, past []sample) error {
	return page.Execute(w, struct {
		throttle.Snapshot
		Charts []chart
		Style  template.CSS
		Script template.JS
	}{s, []chart{
		newChart("sent", "Sent a second", past, func(s sample) float64 { return s.sent }),
		newChart("refused", "Refused by servers a second", past, func(s sample) float64 { return s.throttled }),
		newChart("queued", "Queued", past, func(s sample) float64 { return s.queued }),
	}, template.CSS(style), template.JS(script)}) //nolint:gosec // both are this package's own files
}

func percentLeft(l throttle.LimitState) float64 {
	return min(100*float64(l.Remaining)/float64(l.Limit), 100)
}

// chart is one series as bars, in a box that is keptSamples wide and 100 high.
type chart struct {
	Class, Title, Peak, Path string
	Width                    int
}

func newChart(class, title string, past []sample, value func(sample) float64) chart {
	var peak float64
	for _, s := range past {
		peak = max(peak, value(s))
	}
	var path strings.Builder
	for i, s := range past {
		if v := value(s); v > 0 {
			const leastHeight = 3 // so that one refusal shows beside a hundred
			fmt.Fprintf(&path, "M%d.5 100v-%.0f", keptSamples-len(past)+i, max(100*v/peak, leastHeight))
		}
	}
	return chart{Class: class, Title: title, Peak: humanize.Commaf(math.Round(10*peak) / 10), Path: path.String(), Width: keptSamples}
}
