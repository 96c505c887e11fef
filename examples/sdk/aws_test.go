package sdk_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
)

var awsKey = aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret"}

// strictSQS turns away a request whose signature is wrong, or over five minutes old.
func strictSQS(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	signature := r.Header.Get("Authorization")
	signedAt, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	err := v4.NewSigner().SignHTTP(r.Context(), awsKey, r, fmt.Sprintf("%x", sha256.Sum256(body)), "sqs", "eu-west-1", signedAt)
	if err != nil || r.Header.Get("Authorization") != signature || time.Since(signedAt) > 5*time.Minute {
		http.Error(w, `{"__type":"InvalidSignatureException"}`, http.StatusForbidden)
		return
	}
	fmt.Fprint(w, `{"QueueUrl":"url"}`)
}

func TestAWS(t *testing.T) {
	config := aws.Config{
		Region:      "eu-west-1",
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return awsKey, nil }),
	}
	newSQS := func(t *testing.T) *fakeserver.Server {
		return newFake(t, fakeserver.Generic{
			Dialect: fakeserver.Silent,
			Limits:  []fakeserver.Limit{fakeserver.TokenBucket(10, time.Second, 10)},
			Refusal: fakeserver.Refusal{Status: http.StatusBadRequest, Body: `{"__type":"com.amazonaws.sqs#RequestThrottled"}`},
		}, fakeserver.WithHandler(http.HandlerFunc(strictSQS)))
	}
	open := func(t *testing.T, fake *fakeserver.Server, options ...throttle.Option) func(int) error {
		client, err := sdk.NewSQS(config, fake, options...)
		require.NoError(t, err)
		return func(i int) error {
			_, err := client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: aws.String(fmt.Sprint("queue-", i))})
			return err
		}
	}
	slowly := throttle.WithLimits(quota.SlidingLog(1, 10*time.Minute))

	run(t, "batch", func(t *testing.T) {
		fake := newSQS(t)
		inParallel(t, 300, open(t, fake))
		assert.Equal(t, 300, fake.Counts().Served)
		assert.Positive(t, fake.Counts().Refused)
	})
	run(t, "signed after the wait", func(t *testing.T) {
		inParallel(t, 3, open(t, newSQS(t), slowly))
	})
	run(t, "signed only before it", func(t *testing.T) {
		fake := newSQS(t)
		create := open(t, fake, slowly, throttle.WithBase(fake))
		require.NoError(t, create(1))
		require.ErrorContains(t, create(2), "InvalidSignatureException")
	})
}
