package bench

import (
	"encoding/xml"
	"fmt"
	"html"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/internal/scoreboard"
)

// The chart brings its own background, because an image cannot know the theme of
// the page that it is on.
const (
	paper, ink, faint, grid             = "#ffffff", "#1f2328", "#59636e", "#dfe3e8"
	quotaColor, sentColor, refusedColor = "#d9e2ec", "#0969da", "#cf3a00"

	chartWidth, chartHeight = 880, 400
	plotWidth, plotHeight   = 220, 210
	plotTop                 = 150
)

// drawChart plays one job with throttle and with both setups of the usual alternative.
func drawChart(t *testing.T) string {
	const seed = 1
	job := jobNamed(t, "GitHub, drain")
	quota := briefingOf(job, seed).Rate
	panels := []struct {
		name, detail string
		scoreboard.Result
	}{
		{ours, `told only "GitHub"`, playOnce(t, job, seed, setup{open: openThrottle})},
		{"x/time/rate with retries", "told the quota, bursty", playOnce(t, job, seed, burstyRate)},
		{"x/time/rate with retries", "told the quota, smooth", playOnce(t, job, seed, smoothRate)},
	}
	c := chart{quota: quota}
	for _, p := range panels {
		c.span = max(c.span, p.Elapsed*106/100)
		c.top = max(c.top, p.Server.Counts().Arrived, c.granted(c.span))
	}
	c.top = (c.top/1000 + 1) * 1000

	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif">`, chartWidth, chartHeight)
	title := fmt.Sprintf("%s calls to a fake GitHub that allows %s an hour", grouped(panels[0].Calls), grouped(quota.N))
	c.add(`<title>%s</title>`, title)
	c.add(`<rect x="0.5" y="0.5" width="%d" height="%d" rx="8" fill="%s" stroke="%s"/>`, chartWidth-1, chartHeight-1, paper, grid)
	c.text(20, 32, `font-size="17" font-weight="bold"`, ink, title)
	c.text(20, 57, `font-size="13"`, faint, "Running totals:")
	for i, key := range []struct {
		name, color string
		height      int
	}{{"sent", sentColor, 3}, {"refused", refusedColor, 3}, {"quota", quotaColor, 12}} {
		x := 130 + 100*i
		c.add(`<rect x="%d" y="%d" width="22" height="%d" fill="%s"/>`, x, 53-key.height/2, key.height, key.color)
		c.text(x+28, 57, `font-size="13"`, ink, key.name)
	}
	for i, p := range panels {
		c.panel(62+i*(plotWidth+62), p.name, p.detail, p.Result)
	}
	c.add(`</svg>`)
	return c.String()
}

// A chart has panels with the same scales.
type chart struct {
	strings.Builder
	quota scoreboard.Rate
	span  time.Duration
	top   int
}

// granted is the quota of all the windows that have opened by then, if each
// opens as the one before it ends.
func (c *chart) granted(at time.Duration) int { return c.quota.N * (1 + int(at/c.quota.Per)) }

func (c *chart) add(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *chart) text(x, y int, attributes, color, text string) {
	c.add(`<text x="%d" y="%d" %s fill="%s">%s</text>`, x, y, attributes, color, html.EscapeString(text))
}

func (c *chart) x(at time.Duration) int {
	return int(math.Round(plotWidth * float64(at) / float64(c.span)))
}

func (c *chart) y(count int) int { return plotHeight - plotHeight*count/c.top }

func (c *chart) panel(left int, name, detail string, r scoreboard.Result) {
	c.add(`<g transform="translate(%d %d)">`, left, plotTop)
	c.text(0, -54, `font-size="15" font-weight="bold"`, ink, name)
	c.text(0, -36, `font-size="13"`, faint, detail)
	c.text(0, -16, `font-size="13"`, ink, fmt.Sprintf("%s lost, %s refused, %d h %02d min",
		grouped(r.Lost), grouped(r.Refused), int(r.Elapsed.Hours()), int(r.Elapsed.Minutes())%60))

	area := fmt.Sprintf("M0 %d", plotHeight)
	for at := time.Duration(0); at < c.span; at += c.quota.Per {
		area += fmt.Sprintf("V%dH%d", c.y(c.granted(at)), c.x(min(at+c.quota.Per, c.span)))
	}
	c.add(`<path d="%sV%dZ" fill="%s"/>`, area, plotHeight, quotaColor)
	for n := 0; n <= c.top; n += 1000 * (1 + c.top/8000) {
		c.add(`<path d="M0 %dH%d" stroke="%s" stroke-opacity="0.2"/>`, c.y(n), plotWidth, faint)
		c.text(-8, c.y(n)+4, `font-size="12" text-anchor="end"`, faint, grouped(n))
	}
	for at := time.Duration(0); at <= c.span; at += time.Hour * (1 + c.span/(8*time.Hour)) {
		c.text(c.x(at), plotHeight+20, `font-size="12" text-anchor="middle"`, faint, fmt.Sprintf("%.0f h", at.Hours()))
	}
	c.curve(r, sentColor, func(fakeserver.Arrival) bool { return true })
	c.curve(r, refusedColor, func(a fakeserver.Arrival) bool { return a.Outcome == fakeserver.Refused })
	c.add(`</g>`)
}

// curve draws the running total of some requests, as steps at least a pixel wide.
func (c *chart) curve(r scoreboard.Result, color string, counts func(fakeserver.Arrival) bool) {
	path, x, total := fmt.Sprintf("M0 %d", plotHeight), 0, 0
	for _, a := range r.Server.Record() {
		if next := c.x(a.At.Sub(r.Start)); next > x {
			path, x = path+fmt.Sprintf("V%dH%d", c.y(total), next), next
		}
		if counts(a) {
			total++
		}
	}
	c.add(`<path d="%sV%d" fill="none" stroke="%s" stroke-width="2.5" stroke-linejoin="round"/>`, path, c.y(total), color)
	c.add(`<circle cx="%d" cy="%d" r="4" fill="%s"/>`, x, c.y(total), color)
}

func requireWellFormed(t *testing.T, svg string) {
	var root struct {
		XMLName xml.Name `xml:"svg"`
		Panels  []struct {
			Ends []struct{} `xml:"circle"`
		} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal([]byte(svg), &root))
	require.Len(t, root.Panels, 3)
	for _, panel := range root.Panels {
		require.Len(t, panel.Ends, 2, "a curve each for sent and refused")
	}
}
