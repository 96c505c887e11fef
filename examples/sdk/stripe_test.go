package sdk_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/throttle/throttle"
	"github.com/throttle/throttle/examples/sdk"
	"github.com/throttle/throttle/fakeserver"
	"github.com/throttle/throttle/quota"
)

func newStripe(t *testing.T, fake *fakeserver.Server, options ...throttle.Option) *stripe.Client {
	client, err := sdk.NewStripe("sk_test_fake", append(options, throttle.WithBase(fake))...)
	require.NoError(t, err)
	return client
}

func createCustomer(t *testing.T, client *stripe.Client, n int) error {
	_, err := client.V1Customers.Create(t.Context(), &stripe.CustomerCreateParams{Name: stripe.String(fmt.Sprint(n))})
	return err
}

func TestStripeBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.Stripe{}, fakeserver.WithFaults(
			fakeserver.StripeLockTimeout(fakeserver.Every(50)),
			fakeserver.Fault{When: fakeserver.Every(73), Drop: true, AfterServing: true}))
		client, start := newStripe(t, fake), time.Now()

		inParallel(t, 500, func(i int) error { return createCustomer(t, client, i) })
		servedOnce(t, fake, 500)
		assert.Less(t, time.Since(start), 25*time.Second)

		// A second key for one customer would have created it twice.
		forms, writes := map[string]bool{}, map[[2]string]bool{}
		for _, arrival := range fake.Record() {
			require.NotEmpty(t, arrival.Header.Get("Idempotency-Key"))
			forms[arrival.Body], writes[[2]string{arrival.Body, arrival.Header.Get("Idempotency-Key")}] = true, true
		}
		assert.Positive(t, fake.Counts().Faulted)
		assert.Len(t, forms, 500)
		assert.Len(t, writes, 500)
	})
}

// stripe-go gives even a GET a body.
func TestStripeReadIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newFake(t, fakeserver.Stripe{}, fakeserver.WithFaults(fakeserver.Fault{When: fakeserver.Nth(1), Status: http.StatusBadGateway}))
		customer, err := newStripe(t, fake).V1Customers.Retrieve(t.Context(), "cus_1", nil)
		require.NoError(t, err)
		assert.Equal(t, "cus_1", customer.ID)
		assert.Equal(t, 2, fake.Counts().Arrived)
	})
}

func TestStripeErrors(t *testing.T) {
	declined := fakeserver.Fault{Status: http.StatusPaymentRequired, Body: `{"error":{"type":"card_error","code":"card_declined"}}`}
	for code, tc := range map[stripe.ErrorCode]struct {
		fault    fakeserver.Fault
		attempts int
	}{
		stripe.ErrorCodeCardDeclined: {declined, 1},
		stripe.ErrorCodeLockTimeout:  {fakeserver.StripeLockTimeout(nil), attempts},
	} {
		run(t, string(code), func(t *testing.T) {
			fake := newFake(t, fakeserver.Stripe{}, fakeserver.WithFaults(tc.fault))
			var failure *stripe.Error
			require.ErrorAs(t, createCustomer(t, newStripe(t, fake), 1), &failure)
			assert.Equal(t, code, failure.Code)
			assert.Equal(t, tc.attempts, fake.Counts().Arrived)
		})
	}
	run(t, "ours", func(t *testing.T) {
		client := newStripe(t, newFake(t, fakeserver.Stripe{}), throttle.WithLimits(quota.SlidingLog(1, time.Hour)), throttle.WithMaxWait(0))
		require.NoError(t, createCustomer(t, client, 1))
		start := time.Now()
		require.ErrorIs(t, createCustomer(t, client, 2), throttle.ErrWaitTooLong)
		assert.Zero(t, time.Since(start), "the SDK does not try again")
	})
}
