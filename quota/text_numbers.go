package quota

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// numberPattern takes more than is valid, so that 1,5 is refused as a number
// and not as a 1 with something odd after it.
const numberPattern = `\.?\d+(?:[.,_']\d+| \d{3}\b)*`

var (
	validNumber     = regexp.MustCompile(`^(?:\d*|[1-9]\d{0,2}(?:[,_' ]\d{3})+)(?:\.\d+)?$`)
	dottedThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	ungrouped       = strings.NewReplacer(",", "", "_", "", "'", "", " ", "")
	multipliers     = map[string]int64{"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
)

// parseNumber reads a decimal exactly, so that 1.1k is 1100.
func parseNumber(text string) (*big.Rat, error) {
	n, ok := new(big.Rat).SetString(ungrouped.Replace(text))
	if !ok || !validNumber.MatchString(text) {
		return nil, fmt.Errorf("number %q is ambiguous: group digits in threes, and write a fraction with one point", text)
	}
	return n, nil
}

// parseAmount reads a count and its suffix.
func parseAmount(text, suffix string) (*big.Rat, error) {
	if dottedThousands.MatchString(text) {
		return nil, fmt.Errorf("number %q is ambiguous: write %s, or %s0 for the fraction", text, strings.Replace(text, ".", "", 1), text)
	}
	n, err := parseNumber(text)
	if err != nil {
		return nil, err
	}
	return n.Mul(n, big.NewRat(multipliers[suffix], 1)), nil
}

func wholeNumber(n *big.Rat, what string) (int64, error) {
	switch {
	case !n.IsInt():
		return 0, fmt.Errorf("%s must be a whole number", what)
	case !n.Num().IsInt64():
		return 0, fmt.Errorf("%s must be between 1 and 10^15", what)
	}
	return n.Num().Int64(), nil
}

// wholeRate returns the same rate with a whole count. It rounds the count down
// and shortens the period, because scaling both up (33.33/s to 3333/100s) would
// allow bursts that nobody asked for. The period is rounded up, the safe way.
func wholeRate(count, period *big.Rat) (int64, time.Duration, error) {
	if !count.IsInt() {
		whole := big.NewRat(1, 1)
		if count.Cmp(whole) > 0 {
			whole.SetInt(new(big.Int).Quo(count.Num(), count.Denom()))
		}
		period = new(big.Rat).Mul(period, new(big.Rat).Quo(whole, count))
		count = whole
	}
	nanos, fraction := new(big.Int).QuoRem(period.Num(), period.Denom(), new(big.Int))
	if fraction.Sign() > 0 {
		nanos.Add(nanos, big.NewInt(1))
	}
	if !nanos.IsInt64() {
		return 0, 0, errors.New("period must be at most 10 years")
	}
	n, err := wholeNumber(count, "count")
	return n, time.Duration(nanos.Int64()), err
}

// parseShare reads 0.2 or 20%.
func parseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	number = strings.TrimSpace(number)
	if percent {
		number += "e-2" // unlike dividing by 100, this makes 0.7% equal 0.007
	}
	share, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a share such as 20%% or 0.2", text)
	}
	return share, nil
}
