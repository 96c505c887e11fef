package statuspage

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/throttle/throttle"
)

// explain says why a lane waits, and for how long.
func explain(now time.Time, lane throttle.LaneState) string {
	waiting, why := lane.Queued+lane.BackingOff, cause(lane)
	if !lane.Until.IsZero() && lane.Until.Sub(now) >= time.Second {
		why += ", for another " + span(lane.Until.Sub(now))
	}
	switch {
	case waiting == 0 && lane.Reason == "":
		return "Nothing waits."
	case waiting == 0:
		return "Nothing waits, but a call would: " + why + "."
	}
	text := fmt.Sprintf("%s calls wait because %s.", count(int64(waiting)), why)
	if waiting == 1 {
		text = fmt.Sprintf("1 call waits because %s.", why)
	}
	if lane.DrainIn >= time.Second && lane.Reason != throttle.ReasonStopped {
		text += " The queue should be empty in " + span(lane.DrainIn) + "."
	}
	return text
}

func cause(lane throttle.LaneState) string {
	name := " “" + lane.Limit + "”"
	if lane.Limit == "" || lane.Limit == "default" {
		name = ""
	}
	switch lane.Reason {
	case throttle.ReasonLimit:
		return "the limit" + name + " has no room"
	case throttle.ReasonSlots:
		return "as many calls are in flight as the limit" + name + " allows"
	case throttle.ReasonQuota:
		return "the server's quota" + name + " is spent"
	case throttle.ReasonPause:
		if name != "" && lane.Limit != lane.Name {
			return "the server refused a call, by its limit" + name
		}
		return "the server refused a call"
	case throttle.ReasonProbe:
		return "the first calls are finding out the quota"
	case throttle.ReasonPace:
		return "calls are spaced out to suit the server"
	case throttle.ReasonTurn:
		return "others that share the limit" + name + " go first"
	case throttle.ReasonBackoff:
		return "the last attempt failed"
	case throttle.ReasonStopped:
		return "the program has paused the transport"
	default:
		return "of " + string(lane.Reason)
	}
}

// standing says what is left of a limit.
func standing(now time.Time, l throttle.LimitState) string {
	if l.Limit == 0 {
		return l.Rule
	}
	text := count(l.Remaining) + " of " + count(l.Limit) + " left"
	if l.ResetAt.Sub(now) >= time.Second {
		text += ", renews in " + span(l.ResetAt.Sub(now))
	}
	if l.Source == throttle.SourceConfigured || l.Source == throttle.SourcePreset {
		text += " (" + l.Rule + ")"
	}
	return text
}

func count(n int64) string { return humanize.Comma(n) }

// span writes a duration to the second, or from an hour on to the minute.
func span(d time.Duration) string {
	if d = d.Round(time.Second); d >= time.Hour {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return d.String()
}
