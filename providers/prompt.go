package providers

import (
	"bytes"
	"net/http"
	"strconv"
)

const (
	maxPromptPeek  = 32 << 20
	bytesPerToken  = 4
	tokensPerMedia = 1000    // an image, a sound or a file, whose size says little
	maxTokens      = 1 << 24 // keeps junk from overflowing
)

// prompt is what the body of a call to a language model says about its cost.
type prompt struct {
	model     string
	input     int  // estimated tokens
	maxOutput int  // the tokens that one answer may have, or 0
	choices   int  // the number of answers, or 0
	cached    bool // it asks for a prefix to be cached
}

func promptOf(r *http.Request) prompt { return readPrompt(promptBody(r)) }

func promptBody(r *http.Request) []byte {
	if methodOf(r) != http.MethodPost || mentions(header(r.Header, "Content-Type"), "multipart/") {
		return nil
	}
	return RequestBody(r, maxPromptPeek)
}

// readPrompt reads a JSON body in one pass. It does not decode or validate, so
// megabytes of images cost little, and a body cut short gives what it has.
func readPrompt(body []byte) prompt {
	var p prompt
	var (
		key         []byte // the last one seen
		depth, text int
	)
	for len(body) > 0 {
		switch c := body[0]; {
		case c == '"':
			var s []byte
			s, body = cutJSONString(body[1:])
			switch body = bytes.TrimLeft(body, " \t\r\n"); {
			case len(body) > 0 && body[0] == ':':
				key, p.cached = s, p.cached || string(s) == cacheControl
			case depth == 1 && string(key) == "model":
				p.model = string(bytes.ReplaceAll(s[:min(len(s), 4*maxLabel)], []byte(`\/`), []byte("/")))
			case isMedia(key, s):
				p.input += tokensPerMedia
			default:
				text += len(s)
			}
			continue
		case '0' <= c && c <= '9' || c == '-':
			rest := bytes.TrimLeft(body, "0123456789+-.eE")
			if depth == 1 {
				p.setNumber(key, body[:len(body)-len(rest)])
			} else {
				p.input++ // a prompt can be a list of token numbers
			}
			body = rest
			continue
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		body = body[1:]
	}
	p.input = min(p.input+(text+bytesPerToken-1)/bytesPerToken, maxTokens)
	return p
}

func (p *prompt) setNumber(key, number []byte) {
	n, _ := strconv.ParseFloat(string(number), 64) // junk counts as 0
	switch string(key) {
	case "max_tokens", "max_completion_tokens", "max_output_tokens":
		p.maxOutput = int(min(max(n, 0), maxTokens))
	case "n":
		const maxChoices = 100
		p.choices = int(min(max(n, 0), maxChoices))
	}
}

// cutJSONString splits b, which follows an opening quote, at the closing one.
func cutJSONString(b []byte) (content, rest []byte) {
	for end := 0; ; end++ {
		i := bytes.IndexByte(b[end:], '"')
		if i < 0 {
			return b, nil
		}
		end += i
		if backslashes := end - len(bytes.TrimRight(b[:end], `\`)); backslashes%2 == 0 {
			return b[:end], b[end+1:]
		}
	}
}

// isMedia reports whether a string value is encoded data and not text.
func isMedia(key, value []byte) bool {
	start := value[:min(len(value), 256)]
	switch string(key) {
	case "data", "file_data", "encrypted_content", "signature":
		return len(value) > len(start) && bytes.IndexByte(start, ' ') < 0
	}
	return bytes.HasPrefix(start, []byte("data:")) && bytes.Contains(start, []byte(";base64,"))
}
