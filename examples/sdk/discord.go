package sdk

import (
	"github.com/bwmarrin/discordgo"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewDiscord returns a discordgo session whose REST calls keep to Discord's limits.
func NewDiscord(token string, options ...throttle.Option) (*discordgo.Session, error) {
	transport, err := throttle.New(providers.Discord(), options...)
	if err != nil {
		return nil, err
	}
	session, err := discordgo.New("Bot " + token)
	if err != nil {
		return nil, err
	}
	session.Client = transport.Client()
	session.ShouldRetryOnRateLimit, session.MaxRestRetries = false, 0 // the transport retries
	return session, nil
}
