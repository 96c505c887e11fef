package providers

import (
	"bytes"
	"encoding/json"
	"iter"
	"net/http"
	"strings"
)

const maxGraphQLRequest = 1 << 20

var (
	githubGraphQLDraws = []Draw{{Name: GitHubConcurrency}, {Name: GitHubGraphQLPoints}, {Name: GitHubGraphQL}}
	githubContentDraws = []Draw{
		{Name: GitHubConcurrency}, {Name: GitHubGraphQLPoints}, {Name: GitHubGraphQL},
		{Name: GitHubContentPerMinute}, {Name: GitHubContentPerHour},
	}
)

func githubGraphQLRoute(r *http.Request) Route {
	route := Route{Limits: githubGraphQLDraws, Quota: GitHubGraphQL, Cost: githubWritePoints}
	switch operationOf(r) {
	case graphQLQuery:
		route.Cost, route.Idempotent = githubReadPoints, true
	case graphQLCreation:
		route.Limits = githubContentDraws
	case graphQLMutation:
	}
	return route
}

// githubGraphQLRefusal looks for a refusal inside a 200. Refusals are short, so a
// body too long to parse from its start is a success.
func githubGraphQLRefusal(resp *http.Response) githubRefusal {
	body := ReplyBody(resp)
	if !bytes.Contains(body, []byte(`"errors"`)) && !bytes.Contains(body, []byte(`"message"`)) {
		return githubNoRefusal
	}
	var reply struct {
		Message string
		Data    map[string]json.RawMessage
		Errors  []struct {
			Type, Message string
			Path          []json.RawMessage
		}
	}
	if json.Unmarshal(body, &reply) != nil {
		return githubNoRefusal
	}
	refusal, executed := githubRefusalIn(reply.Message), false
	for _, e := range reply.Errors {
		if e.Type != "NOT_FOUND" { // whose message quotes what was asked for
			refusal = max(refusal, githubRefusalIn(e.Message))
		}
		if strings.HasPrefix(e.Type, "RATE_LIMIT") {
			refusal = max(refusal, githubPrimary)
		}
		executed = executed || len(e.Path) > 1 // it failed while reading the result
	}
	for _, value := range reply.Data {
		executed = executed || string(value) != "null"
	}
	if refusal != githubNoRefusal && executed && operationOf(resp.Request) != graphQLQuery {
		return githubNoRefusal
	}
	return refusal
}

// graphQLOperation is what a request does, in rising order of caution.
type graphQLOperation uint8

const (
	graphQLQuery    graphQLOperation = iota
	graphQLMutation                  // or a request that cannot be read
	graphQLCreation                  // a mutation named add... or create...
)

func operationOf(r *http.Request) graphQLOperation {
	if methodOf(r) == http.MethodGet {
		return graphQLQuery
	}
	var request struct{ Query, OperationName string }
	if json.Unmarshal(RequestBody(r, maxGraphQLRequest), &request) != nil || request.Query == "" {
		return graphQLMutation
	}
	operation := graphQLQuery
	var (
		head    []string // the words that open the current definition: its kind and name
		mutates bool     // whether that is a mutation which the request selects
		depth   int
	)
	for token := range graphQLTokens(request.Query) {
		switch {
		case token == "{" || token == "(":
			if depth == 0 && len(head) > 0 && head[0] == "mutation" {
				mutates = request.OperationName == "" || len(head) == 1 || head[1] == request.OperationName
			}
			if depth++; mutates {
				operation = max(operation, graphQLMutation)
			}
		case token == "}" || token == ")":
			if depth--; depth == 0 && token == "}" {
				head, mutates = head[:0], false
			}
		case depth == 0:
			head = append(head, token)
		case depth == 1 && mutates && (strings.HasPrefix(token, "add") || strings.HasPrefix(token, "create")):
			return graphQLCreation
		}
	}
	return operation
}

// graphQLTokens yields a document's names and brackets, without its comments,
// strings and variables.
func graphQLTokens(doc string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for doc != "" {
			n, keep := 1, false
			switch c := doc[0]; {
			case c == '#':
				if n = strings.IndexAny(doc, "\r\n"); n < 0 {
					return
				}
			case strings.HasPrefix(doc, `"""`):
				n = graphQLStringLen(doc, `"""`, `\"""`)
			case c == '"':
				n = graphQLStringLen(doc, `"`, `\"`, `\\`)
			case c == '$' || isWordByte(c):
				for n < len(doc) && isWordByte(doc[n]) {
					n++
				}
				keep = c != '$'
			default:
				keep = strings.IndexByte("{}()", c) >= 0
			}
			if keep && !yield(doc[:n]) {
				return
			}
			doc = doc[n:]
		}
	}
}

// graphQLStringLen returns the length, with its quotes, of the string that opens doc.
func graphQLStringLen(doc, quote string, escapes ...string) int {
	for i := len(quote); i < len(doc); i++ {
		if strings.HasPrefix(doc[i:], quote) {
			return i + len(quote)
		}
		for _, escape := range escapes {
			if strings.HasPrefix(doc[i:], escape) {
				i += len(escape) - 1
				break
			}
		}
	}
	return len(doc)
}
