package sdk

import (
	"github.com/slack-go/slack"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewSlack returns a slack-go client that keeps to Slack's limits.
func NewSlack(token string, options ...throttle.Option) (*slack.Client, error) {
	transport, err := throttle.New(providers.Slack(), options...)
	if err != nil {
		return nil, err
	}
	return slack.New(token, slack.OptionHTTPClient(transport.Client())), nil
}
