package sdk_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/bwmarrin/discordgo"
	"github.com/slack-go/slack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
)

func TestDiscord(t *testing.T) {
	open := func(t *testing.T, faults ...fakeserver.Fault) (*fakeserver.Server, *discordgo.Session) {
		fake := newFake(t, fakeserver.Discord{}, fakeserver.WithFaults(faults...))
		session, err := sdk.NewDiscord("token", throttle.WithBase(fake))
		require.NoError(t, err)
		return fake, session
	}
	run(t, "batch", func(t *testing.T) {
		fake, session := open(t)
		// One channel a goroutine: discordgo holds a channel's mutex during a call, which would stop virtual time.
		inParallel(t, 400, func(i int) error {
			_, err := session.ChannelMessageSend(fmt.Sprint(1000+i%workers), "Hello.")
			return err
		})
		servedOnce(t, fake, 400)
	})
	run(t, "refused", func(t *testing.T) {
		fake, session := open(t, fakeserver.Fault{Status: http.StatusTooManyRequests, Body: `{"message":"Slow down.","retry_after":1.5}`})
		_, err := session.ChannelMessageSend("1000", "Hello.")
		var failure *discordgo.RateLimitError
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, attempts, fake.Counts().Arrived)
	})
}

func TestSlack(t *testing.T) {
	open := func(t *testing.T, faults ...fakeserver.Fault) (*fakeserver.Server, func(int) error) {
		fake := newFake(t, fakeserver.Slack{}, fakeserver.WithFaults(faults...))
		client, err := sdk.NewSlack("token", throttle.WithBase(fake))
		require.NoError(t, err)
		return fake, func(i int) error {
			_, _, err := client.PostMessageContext(t.Context(), fmt.Sprint("C", i%3), slack.MsgOptionText("Hello.", false))
			return err
		}
	}
	run(t, "batch", func(t *testing.T) {
		fake, post := open(t)
		inParallel(t, 100, post)
		servedOnce(t, fake, 100)
	})
	run(t, "refused", func(t *testing.T) {
		fake, post := open(t, fakeserver.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"2"}}})
		var failure *slack.RateLimitedError
		require.ErrorAs(t, post(0), &failure)
		assert.Equal(t, attempts, fake.Counts().Arrived)
	})
}
