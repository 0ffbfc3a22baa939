package s3

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This only builds the URLs, and sends nothing.
func TestAddresses(t *testing.T) {
	for _, c := range []struct{ endpoint, bucket, region, service, url string }{
		{"", "logs", "eu-west-1", "s3", "https://logs.s3.dualstack.eu-west-1.amazonaws.com/a%20b"},
		{"", "my.logs", "eu-west-1", "s3", "https://s3.dualstack.eu-west-1.amazonaws.com/my.logs/a%20b"},
		{"", "logs", "cn-north-1", "s3", "https://logs.s3.dualstack.cn-north-1.amazonaws.com.cn/a%20b"},
		{"", "logs--usw2-az1--x-s3", "us-west-2", "s3express", "https://logs--usw2-az1--x-s3.s3express-usw2-az1.us-west-2.amazonaws.com/a%20b"},
		{"https://s3.us-east-2.amazonaws.com", "logs", "eu-west-1", "s3", "https://logs.s3.dualstack.eu-west-1.amazonaws.com/a%20b"},
		{"https://s3-fips.us-east-2.amazonaws.com", "logs", "us-east-2", "s3", "https://logs.s3-fips.us-east-2.amazonaws.com/a%20b"},
		{"https://storage.googleapis.com", "logs", "auto", "s3", "https://logs.storage.googleapis.com/a%20b"},
		{"http://127.0.0.1:8333/", "logs", "here", "s3", "http://127.0.0.1:8333/logs/a%20b"},
	} {
		endpoint, err := parseEndpoint(c.endpoint)
		require.NoError(t, err)
		a := newAddress(*endpoint, c.bucket, false)
		a.region = c.region
		require.Equal(t, c.url, a.url("a b", nil))
		require.Equal(t, c.service, a.service())
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestADirectoryBucketsSessionIsRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sessions int
		var expires time.Time
		c := newClient("logs--usw2-az1--x-s3", Options{Credentials: Static("OWN", "SECRET", "TOKEN"), Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			w := httptest.NewRecorder()
			if r.URL.Query().Has("session") {
				assert.Regexp(t, `Credential=OWN/\d+/us-west-2/s3express/`, r.Header.Get("Authorization"))
				sessions, expires = sessions+1, time.Now().Add(5*time.Minute)
				_, _ = fmt.Fprintf(w, "<CreateSessionResult><Credentials><AccessKeyId>S%d</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
					"<SessionToken>T%[1]d</SessionToken><Expiration>%s</Expiration></Credentials></CreateSessionResult>", sessions, expires.Format(time.RFC3339))
				return w.Result(), nil
			}
			assert.Regexp(t, fmt.Sprintf(`Credential=S%d/.*x-amz-s3session-token`, sessions), r.Header.Get("Authorization"))
			assert.Equal(t, fmt.Sprint("T", sessions), r.Header.Get("X-Amz-S3session-Token"))
			assert.Empty(t, r.Header.Get("X-Amz-Security-Token"))
			assert.True(t, time.Now().Before(expires))
			w.WriteHeader(http.StatusNoContent)
			return w.Result(), nil
		})})
		c.address.Store(&address{endpoint: url.URL{Scheme: "https", Host: "127.0.0.1"}, bucket: c.bucket, region: "us-west-2", needsSession: true})
		for range 10 {
			require.NoError(t, (&store{client: c}).remove(t.Context(), request{key: "a"}))
			time.Sleep(time.Minute)
		}
		require.Equal(t, 3, sessions)
	})
}
