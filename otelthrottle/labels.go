package otelthrottle

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/throttle/throttle"
)

const (
	maxNames, maxNameBytes = 64, 128

	// other is OpenTelemetry's word for a value outside a bounded set.
	other = "_OTHER"
)

// labels are the attributes of one series; empty ones are left out. Only limit
// comes from outside the program.
type labels struct {
	provider, limit  string
	reason           throttle.Reason
	outcome          throttle.EventKind
	errorType, store string
}

// series is labels in the forms that instruments take, so that recording allocates nothing.
type series struct {
	attrs  attribute.Set
	add    []metric.AddOption
	record []metric.RecordOption
	merged bool // it stands for all limits whose names were not kept
}

// labeler makes each series once, and bounds their number.
type labeler struct {
	constant []attribute.KeyValue

	mu    sync.RWMutex
	known map[labels]*series
	names map[string][]string // of limits, by provider
}

func newLabeler(constant []attribute.KeyValue) *labeler {
	return &labeler{constant: constant, known: map[labels]*series{}, names: map[string][]string{}}
}

func (l *labeler) series(key labels) *series {
	l.mu.RLock()
	s := l.known[key]
	l.mu.RUnlock()
	if s != nil {
		return s
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	key.limit = l.nameLocked(key.provider, key.limit)
	if s = l.known[key]; s == nil {
		s = l.newSeries(key)
		l.known[key] = s
	}
	return s
}

// nameLocked returns the label for a limit's name.
func (l *labeler) nameLocked(provider, name string) string {
	kept := l.names[provider]
	switch i := slices.Index(kept, name); {
	case name == "":
		return ""
	case i >= 0:
		return kept[i]
	case len(kept) == maxNames || len(name) > maxNameBytes || !utf8.ValidString(name):
		return other
	}
	name = strings.Clone(name) // it may be part of a long header
	l.names[provider] = append(kept, name)
	return name
}

func (l *labeler) newSeries(key labels) *series {
	attrs := append(slices.Clone(l.constant), slices.DeleteFunc([]attribute.KeyValue{
		attribute.String("throttle.provider.name", key.provider),
		attribute.String("throttle.limit.name", key.limit),
		attribute.String("throttle.wait.reason", string(key.reason)),
		attribute.String("throttle.outcome", string(key.outcome)),
		attribute.String("throttle.store.event", key.store),
		attribute.String("error.type", key.errorType),
	}, func(kv attribute.KeyValue) bool { return kv.Value.AsString() == "" })...)

	set := attribute.NewSet(attrs...)
	option := metric.WithAttributeSet(set)
	return &series{attrs: set, add: []metric.AddOption{option}, record: []metric.RecordOption{option}, merged: key.limit == other}
}

// errorType puts an error in one of a few classes, as its text could be anything.
func errorType(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, throttle.ErrQueueFull):
		return "queue_full"
	case errors.Is(err, throttle.ErrWaitTooLong):
		return "wait_too_long"
	case errors.Is(err, throttle.ErrCostTooHigh):
		return "cost_too_high"
	case errors.Is(err, throttle.ErrStoreDown):
		return "store_down"
	case errors.Is(err, throttle.ErrShutdown):
		return "shutdown"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	default:
		return other
	}
}
