package throttle_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// repositoryFiles returns the text of every file with the extension, by path.
func repositoryFiles(t *testing.T, extension string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && (d.Name() == "testdata" || path != "." && strings.HasPrefix(d.Name(), ".")):
			return fs.SkipDir
		case filepath.Ext(path) == extension:
			text, err := os.ReadFile(path)
			files[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
			return err
		}
		return nil
	}))
	require.NotEmpty(t, files)
	return files
}

func withoutIndentation(code string) string {
	var b strings.Builder
	for line := range strings.Lines(code) {
		b.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return "\n" + b.String()
}

// A snippet counts as compiled if it stands, line for line, in a Go file.
func TestEverySnippetInTheDocsIsCompiled(t *testing.T) {
	var sources []string
	for _, code := range repositoryFiles(t, ".go") {
		sources = append(sources, withoutIndentation(code))
	}
	snippets, found := regexp.MustCompile("(?ms)^```go\n(.*?)^```"), 0
	for page, text := range repositoryFiles(t, ".md") {
		for _, match := range snippets.FindAllStringSubmatch(text, -1) {
			found++
			snippet := withoutIndentation(match[1])
			compiled := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, snippet) })
			assert.True(t, compiled, "%s has a snippet that is in no Go file:\n%s", page, match[1])
		}
	}
	assert.NotZero(t, found)
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	links, code := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`), regexp.MustCompile("(?s)```.*?```")
	for page, text := range repositoryFiles(t, ".md") {
		for _, match := range links.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), match[1]))
			assert.NoError(t, err, page)
		}
	}
}
