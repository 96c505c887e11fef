package label_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/label"
)

func TestLabelsAreOneBoundedLine(t *testing.T) {
	for _, c := range []struct{ text, ascii, printable string }{
		{"core", "core", "core"},
		{"a\r\nb\x1b[0m", "a??b?[0m", "a??b?[0m"},
		{"Zürich", "Z?rich", "Zürich"},
		{"a\u202eb\xff", "a?b?", "a?b?"},
		{strings.Repeat("a", 127) + "üü", strings.Repeat("a", 127) + "?", strings.Repeat("a", 127) + "?"},
	} {
		assert.Equal(t, c.ascii, label.ASCII(c.text))
		assert.Equal(t, c.printable, label.Printable(c.text))
	}
}

func TestFingerprintIsTheStartOfSHA256(t *testing.T) {
	assert.Equal(t, "ba7816bf", label.Fingerprint("abc"))
}
