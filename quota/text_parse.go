package quota

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/throttle/throttle/internal/meter"
)

// maxText bounds the text of a limit, apart from its name.
const maxText = 256

// ParseLimit reads a limit as people write it. Case and spacing are free, and
// the result is valid unless the error says why not.
//
//	5000/h    5,000 / hour    100 per second    10 requests per 2 minutes
//	1k/day    10/1m30s        60 rpm            0.5/s
//
// Each of these is a [SlidingLog]. A rate of requests, calls or queries, as in
// "60 rpm" or "10 requests per second", is [Limit.PerCall]. Any other counts
// the calls' cost. The whole grammar is
//
//	limit  = [name ":"] (rate | count "concurrent" | "unlimited") {option}
//	rate   = count [noun] ("/" | "per" | "every" | "in" | "a") period
//	       | count ("rps" | "rpm" | "rph" | "rpd")    also qps, tpm and so on
//	       | count [noun] ("hourly" | "daily" | "weekly")
//	noun   = "requests" | "calls" | "tokens" | "points" | ...
//	period = unit | number unit {number unit}
//	unit   = "ns" | "us" | "ms" | "s" | "m" | "h" | "d" | "w", or the word in full
//
// and the options, in any order, are
//
//	burst 20          TokenBucket
//	fixed             FixedWindow
//	sliding-counter   SlidingCounter
//	sliding-log       SlidingLog
//	per-call          PerCall
//	until-reply       UntilReply
//	until-close       UntilClose
//	keep 20%          KeepForHigh; also keep 0.2
//	soft 80%          Soft; also soft 0.8
//
// as in "search: 30/m fixed per-call". A name keeps its case. It needs Go's
// double quotes unless it starts with a letter or "_" and has only letters,
// digits, inner spaces and "_./-". What follows it is at most 256 bytes.
//
// A count may group its digits in threes and end in k (thousand) or M (million).
// A fraction keeps its rate but changes the period: 0.5/s is 1/2s, and 2.5/s is
// 2/800ms. What could mean two things is refused: the counts 1,5 and 5.000, and
// a period in months or years.
func ParseLimit(text string) (Limit, error) {
	rule, err := parseRule(text)
	if err != nil {
		return Limit{}, fmt.Errorf("invalid limit %.100q: %w", text, err)
	}
	return limitOf(rule), nil
}

func parseRule(text string) (meter.Rule, error) {
	name, rest, err := cutName(strings.TrimSpace(text))
	if err != nil {
		return meter.Rule{}, err
	}
	if len(rest) > maxText {
		return meter.Rule{}, fmt.Errorf("longer than %d bytes", maxText)
	}
	p := parser{rest: strings.Join(strings.Fields(strings.ToLower(rest)), " "), rule: meter.Rule{Name: name}}
	if err := p.amount(); err != nil {
		return meter.Rule{}, err
	}
	if err := p.options(); err != nil {
		return meter.Rule{}, err
	}
	return p.rule, p.rule.Validate()
}

func cutName(text string) (name, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		name, rest, found := strings.Cut(text, ":")
		if name = strings.TrimSpace(name); found && plainName.MatchString(name) {
			return name, rest, nil
		}
		return "", text, nil
	}
	quoted, err := strconv.QuotedPrefix(text)
	rest, found := strings.CutPrefix(strings.TrimSpace(text[len(quoted):]), ":")
	if err != nil || !found {
		return "", "", errors.New("a quoted name needs a closing quote and then a colon")
	}
	name, err = strconv.Unquote(quoted)
	return name, rest, err
}

// token matches at the start of the text that is left.
func token(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)`) }

// nouns captures the word if it is one for calls.
const nouns = `(?:(?:api )?(?:(requests?|reqs?|r|calls?|quer(?:y|ies))|tokens?|points?|messages?|msgs?|` +
	`events?|operations?|ops?|units?|times?|bytes?|connections?)\b)`

var (
	unlimitedToken  = token(`unlimited\b`)
	concurrentToken = token(`concurrent\b ?` + nouns + `?`)
	countToken      = token(`(` + numberPattern + `)(k\b|m\b| k\b| ?thousand\b| ?million\b)?`)
	nounToken       = token(nouns)
	acronymToken    = token(`([rqt])p([smhd])\b`)
	adverbToken     = token(`(?:hourly|daily|weekly)\b`)
	perToken        = token(`/|(?:per|every|each|in)-?|an?\b`)
	firstTermToken  = token(`(` + numberPattern + `)?[ -]?(\pL+)`)
	nextTermToken   = token(`(` + numberPattern + `) ?(\pL+)`)
	optionToken     = token(`(?:[,;] ?)?(?:(burst|keep|soft) ?[=:]?|` +
		`(fixed|(?:sliding[ _-]?)?(?:counter|log)|per[ _-]?call|until[ _-]?(?:reply|close))(?:[ _-]?window)?\b)`)
	shareToken = token(`[-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf|nan) ?%?`)
)

// parser reads lower-case, single-spaced text into a rule.
type parser struct {
	rest string
	rule meter.Rule
}

// take consumes a token and returns its submatches, or nil if it is not next.
func (p *parser) take(token *regexp.Regexp) []string {
	match := token.FindStringSubmatch(p.rest)
	if match != nil {
		p.rest = strings.TrimSpace(p.rest[len(match[0]):])
	}
	return match
}

func (p *parser) want(what string) error {
	if p.rest == "" {
		return fmt.Errorf("missing %s", what)
	}
	return fmt.Errorf("want %s, found %.30q", what, p.rest)
}

// amount reads all that comes before the options.
func (p *parser) amount() error {
	if p.take(unlimitedToken) != nil {
		p.rule.Algorithm = meter.Unlimited
		return nil
	}
	count, err := p.count("a positive count, as in 100/s")
	if err != nil {
		return err
	}
	noun := p.take(nounToken)
	if p.take(concurrentToken) != nil {
		p.rule.Algorithm = meter.Concurrency
		p.rule.Count, err = wholeNumber(count, "a concurrency limit")
		return err
	}
	p.rule.PerCall = noun != nil && noun[1] != ""
	period, err := p.period()
	if err != nil {
		return err
	}
	p.rule.Algorithm = meter.SlidingLog
	p.rule.Count, p.rule.Period, err = wholeRate(count, period)
	return err
}

func (p *parser) count(what string) (*big.Rat, error) {
	match := p.take(countToken)
	if match == nil {
		return nil, p.want(what)
	}
	return parseAmount(match[1], strings.TrimSpace(match[2]))
}

// period reads the rest of a rate, and returns its period in nanoseconds.
func (p *parser) period() (*big.Rat, error) {
	if match := p.take(acronymToken); match != nil {
		p.rule.PerCall = match[1] != "t" // tpm is tokens a minute
		return parseTerm("", match[2])
	}
	if match := p.take(adverbToken); match != nil {
		return parseTerm("", match[0])
	}
	if p.take(perToken) == nil {
		return nil, p.want(`a period such as "/s" or "per minute"`)
	}
	match := p.take(firstTermToken)
	if match == nil {
		return nil, p.want("a positive period with a unit, such as 30s")
	}
	if match[1] == "" {
		return parseTerm("", match[2])
	}
	period := new(big.Rat)
	for ; match != nil; match = p.take(nextTermToken) {
		term, err := parseTerm(match[1], match[2])
		if err != nil {
			return nil, err
		}
		period.Add(period, term)
	}
	return period, nil
}

var unspaced = strings.NewReplacer(" ", "", "-", "", "_", "")

func (p *parser) options() error {
	seen := map[string]bool{}
	for p.rest != "" {
		match := p.take(optionToken)
		if match == nil {
			return p.want("an option (burst, fixed, sliding-counter, sliding-log, per-call, until-reply, until-close, keep, soft)")
		}
		word := strings.TrimPrefix(unspaced.Replace(match[1]+match[2]), "sliding")
		kind := word
		if algorithmWords[word] != 0 {
			kind = "the algorithm"
		}
		if seen[kind] {
			return fmt.Errorf("%s is given twice", kind)
		}
		seen[kind] = true
		if err := p.option(word); err != nil {
			return err
		}
	}
	return nil
}

var algorithmWords = map[string]meter.Algorithm{
	"burst": meter.TokenBucket, "fixed": meter.FixedWindow, "counter": meter.SlidingCounter, "log": meter.SlidingLog,
}

func (p *parser) option(word string) (err error) {
	if algorithm, ok := algorithmWords[word]; ok {
		if p.rule.Algorithm != meter.SlidingLog {
			return fmt.Errorf("%s needs a limit with a period", word)
		}
		p.rule.Algorithm = algorithm
	}
	switch word {
	case "burst":
		p.rule.Burst, err = p.burst()
	case "percall":
		p.rule.PerCall = true
	case "untilreply":
		p.rule.UntilReply = true
	case "untilclose":
		p.rule.UntilClose = true
	case "keep":
		p.rule.Kept, err = p.share()
	case "soft":
		p.rule.Soft, err = p.share()
	}
	return err
}

func (p *parser) burst() (int64, error) {
	count, err := p.count("a positive count after burst")
	if err != nil {
		return 0, err
	}
	return wholeNumber(count, "a burst")
}

func (p *parser) share() (float64, error) {
	match := p.take(shareToken)
	if match == nil {
		return 0, p.want("a share such as 20%")
	}
	return parseShare(match[0])
}

// parseTerm returns a number of units, by default one, in nanoseconds.
func parseTerm(number, unit string) (*big.Rat, error) {
	length, ok := periodWord(unit)
	switch {
	case !ok:
		return nil, fmt.Errorf("unknown unit of time %q", unit)
	case length == month || length == year:
		return nil, fmt.Errorf("%q has no fixed length: write it in days, such as %dd", unit, length/day)
	case number == "":
		number = "1"
	}
	n, err := parseNumber(number)
	if err != nil {
		return nil, err
	}
	return n.Mul(n, big.NewRat(length.Nanoseconds(), 1)), nil
}
