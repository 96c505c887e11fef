// Replay runs the times in a log through limits, and shows side by side what
// each algorithm would have allowed, refused or made to wait.
//
//	go run ./examples/replay -limit 5/s examples/replay/testdata/calls.csv
//
// The file has a row for each call: its time, and optionally a key and a cost.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/throttle/throttle/quota"
)

const defaultLimit = "5/s"

var errUsage = errors.New("usage") // the flag set has explained it

func main() {
	switch err := run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr); {
	case err == nil, errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errUsage):
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

type settings struct {
	file   string
	limits []quota.Limit
	// The columns, by name or number; empty to find them.
	time, key, cost string
	times           timeParser
}

func parseArgs(args []string, stderr io.Writer) (s settings, err error) {
	flags := flag.NewFlagSet("replay", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: replay [flags] FILE\n\nFILE has a row for each call: time[,key[,cost]]. A FILE of - is standard input.")
		flags.PrintDefaults()
	}
	addLimit := func(text string) error {
		limit, err := quota.ParseLimit(text)
		s.limits = append(s.limits, limit)
		return err
	}
	flags.Func("limit", "a `limit` for each key, such as 5000/h or \"10/s burst 20\"; may be repeated (default "+defaultLimit+")", addLimit)
	flags.StringVar(&s.time, "time", "", "the `column` of times, by name or number")
	flags.StringVar(&s.key, "key", "", "the `column` of keys, or none")
	flags.StringVar(&s.cost, "cost", "", "the `column` of costs, or none")
	flags.StringVar(&s.times.layout, "layout", "", "the Go `layout` of the times, such as \"02/01/2006 15:04:05\"")
	flags.Func("unit", "the `unit` of times that are numbers: s, ms, us, ns, or days for a spreadsheet's", s.times.setUnit)

	var files []string
	for { // flags may follow the file
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return s, err
		} else if err != nil {
			return s, errUsage
		}
		if flags.NArg() == 0 {
			break
		}
		files, args = append(files, flags.Arg(0)), flags.Args()[1:]
	}
	if len(files) != 1 {
		flags.Usage()
		return s, errUsage
	}
	s.file = files[0]
	if len(s.limits) == 0 {
		err = addLimit(defaultLimit)
	}
	return s, err
}

func run(args []string, in io.Reader, stdout, stderr io.Writer) error {
	s, err := parseArgs(args, stderr)
	if err != nil {
		return err
	}
	c, err := newComparison(s.limits)
	if err != nil {
		return err
	}
	if s.file != "-" {
		f, err := os.Open(s.file)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		in = f
	}

	calls := sorter{window: sortWindow, next: c.add}
	if err = readCalls(in, s, stderr, calls.add); err == nil {
		err = calls.flush()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.file, err)
	}
	return c.print(stdout)
}
