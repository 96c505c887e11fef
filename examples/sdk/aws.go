package sdk

import (
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/providers"
)

// NewSQS returns a client of the AWS SDK whose calls wait for quota. Other services
// are set up alike, but S3's signer needs DisableURIPathEscaping.
func NewSQS(config aws.Config, base http.RoundTripper, options ...throttle.Option) (*sqs.Client, error) {
	signing := throttle.WithBase(&signAgain{base, config.Credentials, v4.NewSigner()})
	transport, err := throttle.New(providers.Auto(), append([]throttle.Option{signing}, options...)...)
	if err != nil {
		return nil, err
	}
	return sqs.NewFromConfig(config, func(o *sqs.Options) {
		o.HTTPClient = transport.Client()
		o.Retryer = aws.NopRetryer{} // the transport retries
	}), nil
}

// signAgain signs each attempt as it leaves, because the SDK's own signature expires
// after a few minutes in the queue. That one still tells the transport whose call it is.
type signAgain struct {
	base        http.RoundTripper
	credentials aws.CredentialsProvider
	signer      *v4.Signer
}

// signedFor finds the region and the service in the SDK's signature.
var signedFor = regexp.MustCompile(`/([^/]+)/([^/]+)/aws4_request`)

func (s *signAgain) RoundTrip(r *http.Request) (*http.Response, error) {
	scope := signedFor.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil {
		return s.base.RoundTrip(r)
	}
	ctx, region, service := r.Context(), scope[1], scope[2]
	credentials, err := s.credentials.Retrieve(ctx)
	if err == nil {
		r = r.Clone(ctx)
		err = s.signer.SignHTTP(ctx, credentials, r, v4.GetPayloadHash(ctx), service, region, time.Now())
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	return s.base.RoundTrip(r)
}
