package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var write = flag.Bool("write", false, "measure at full size, and write the figures into docs/")

// sized picks between the size of a measurement and that of a check of its code.
func sized[T any](full, quick T) T {
	if *write {
		return full
	}
	return quick
}

func docPath(name string) string { return filepath.Join("..", "..", "docs", name) }

// publish puts text between a page's markers. Without -write it only checks that it could.
func publish(t *testing.T, page, section, text string) {
	t.Helper()
	t.Log("\n" + text)
	old, err := os.ReadFile(docPath(page))
	require.NoError(t, err)
	updated, err := splice(string(old), section, text)
	require.NoError(t, err, page)
	save(t, page, updated)
}

func save(t *testing.T, name, content string) {
	t.Helper()
	if *write {
		require.NoError(t, os.WriteFile(docPath(name), []byte(content), 0o644))
	}
}

func splice(page, section, text string) (string, error) {
	begin, end := "<!-- begin "+section+" -->\n", "<!-- end "+section+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("no markers for the section %q", section)
	}
	return before + begin + text + end + after, nil
}

func TestSplice(t *testing.T) {
	const page = "a\n<!-- begin x -->\nold\n<!-- end x -->\nb\n"
	got, err := splice(page, "x", "new\n")
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(page, "old", "new", 1), got)
	_, err = splice(page, "y", "new\n")
	assert.ErrorContains(t, err, `"y"`)
}

// A table is a Markdown table.
type table struct{ strings.Builder }

func newTable(heads ...string) *table {
	t := new(table)
	t.row(heads...)
	t.WriteString(strings.Repeat("|---", len(heads)) + "|\n")
	return t
}

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// grouped writes a count with commas between its thousands.
func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
