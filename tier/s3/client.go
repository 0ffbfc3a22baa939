package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// attempts is how often a request is sent. After that, retrying is up to the caller.
const attempts = 3

// client signs and sends the requests to one bucket.
type client struct {
	bucket  string
	opts    Options
	signer  *v4.Signer
	session *aws.CredentialsCache // for a directory bucket

	account atomic.Pointer[account] // nil if the next request must read it again
	address atomic.Pointer[address] // nil before the first request; afterwards only the region changes
}

func newClient(bucket string, opts Options) *client {
	if opts.Transport == nil {
		opts.Transport = &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout:   10 * time.Second,
			ResponseHeaderTimeout: time.Minute,
			IdleConnTimeout:       time.Minute,
			MaxIdleConnsPerHost:   16,
		}
	}
	c := &client{bucket: bucket, opts: opts}
	c.signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }) // S3 escapes a path only once
	c.session = aws.NewCredentialsCache(aws.CredentialsProviderFunc(c.createSession), renewEarly)
	_, _ = c.currentAccount(context.Background()) // after an error, each request tries again and reports it
	return c
}

// request is a request to the bucket, before it is signed.
type request struct {
	method string
	key    string // empty for the bucket itself
	query  url.Values
	header http.Header
	body   *io.SectionReader // nil for none
	sha256 string            // of the body, in hex, or unsignedPayload
}

const (
	unsignedPayload = "UNSIGNED-PAYLOAD"
	emptySHA256     = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// An accepter judges a response, of any status. It closes the body, or takes it over.
type accepter func(*http.Response) error

// document accepts an XML document with this root element, and decodes it.
func document[T any](root string, into *T) accepter {
	return func(response *http.Response) error { return decode(response, root, into) }
}

// do sends r until accept takes an answer. It sends r again after a transient failure, a
// refusal that names the bucket's region, and a refusal of keys that have since changed.
func (c *client) do(ctx context.Context, r request, accept accepter) error {
	var refused aws.Credentials
	var err error
	for attempt := 1; ctx.Err() == nil; attempt++ {
		to, keys, setupErr := c.prepare(ctx)
		if setupErr != nil {
			return setupErr
		} else if refusesKeys(err) && keys == refused {
			return err
		}
		err = c.send(ctx, to, keys, r, accept)
		answer, isAnswer := errors.AsType[*answerError](err)
		switch {
		case err == nil:
			return nil
		case isAnswer && answer.bucketRegion() != "" && answer.bucketRegion() != to.region:
			to.region = answer.bucketRegion()
			c.address.Store(&to)
		case refusesKeys(err):
			refused = keys
			c.account.Store(nil)
			c.session.Invalidate()
		case isAnswer && !answer.isTransient():
			return err
		case attempt < attempts:
			pause(ctx, attempt, answer)
		}
		if attempt == attempts {
			return err
		}
	}
	return ctx.Err()
}

// pause waits after a failed attempt: briefly, or for up to five seconds if the answer asks
// for that. answer may be nil.
func pause(ctx context.Context, attempt int, answer *answerError) {
	wait := rand.N(100 * time.Millisecond << attempt)
	if answer != nil {
		seconds, _ := strconv.Atoi(answer.header.Get("Retry-After"))
		wait += time.Duration(min(max(seconds, 0), 5)) * time.Second
	}
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
}

// prepare returns where to send a request, and the keys to sign it with.
func (c *client) prepare(ctx context.Context) (address, aws.Credentials, error) {
	a, keys, err := c.accountKeys(ctx)
	if err != nil {
		return address{}, keys, err
	}
	if c.address.Load() == nil {
		found, err := c.locate(ctx, a, keys)
		if err != nil {
			return address{}, keys, err
		}
		c.address.CompareAndSwap(nil, &found)
	}
	to := *c.address.Load()
	if to.needsSession {
		keys, err = c.session.Retrieve(ctx)
	}
	return to, keys, err
}

func (c *client) currentAccount(ctx context.Context) (*account, error) {
	if known := c.account.Load(); known != nil {
		return known, nil
	}
	a, err := loadAccount(ctx, c.opts.Credentials, c.opts.Region)
	if err != nil {
		return nil, fmt.Errorf("the AWS configuration: %w", err)
	}
	c.account.Store(a)
	return a, nil
}

func (c *client) accountKeys(ctx context.Context) (*account, aws.Credentials, error) {
	a, err := c.currentAccount(ctx)
	if err != nil {
		return nil, aws.Credentials{}, err
	}
	keys, err := a.retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		c.account.CompareAndSwap(a, nil) // so that a corrected file takes effect without a restart
	}
	return a, keys, err
}

// locate finds the endpoint and the region. If nothing names the region, it asks the server.
func (c *client) locate(ctx context.Context, a *account, keys aws.Credentials) (address, error) {
	endpoint, err := parseEndpoint(cmp.Or(c.opts.Endpoint, a.endpoint))
	if err != nil {
		return address{}, err
	}
	to := newAddress(*endpoint, c.bucket, c.opts.PathStyle)
	to.region = cmp.Or(c.opts.Region, to.region, a.region)
	switch {
	case to.region != "" && !regionName.MatchString(to.region):
		return to, fmt.Errorf("%q is not the name of a region", to.region)
	case to.region != "":
		return to, nil
	case to.needsSession:
		return to, errors.New("a directory bucket cannot be found by its name; " + regionAdvice)
	}

	to.region = defaultRegion
	var region string
	err = c.send(ctx, to, keys, request{method: http.MethodGet, query: url.Values{"location": {""}}}, document("LocationConstraint", &region))
	if answer, ok := errors.AsType[*answerError](err); ok {
		// Few roles may ask. If this refusal does not name the region, the next one will.
		region, err = answer.bucketRegion(), nil
	}
	if region = strings.TrimSpace(region); region == "EU" { // Amazon's old name
		to.region = "eu-west-1"
	} else if regionName.MatchString(region) {
		to.region = region
	}
	return to, err
}

// sessionSource marks the keys of a directory bucket's session.
const sessionSource = "CreateSession"

func (c *client) createSession(ctx context.Context) (aws.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	var result struct {
		Credentials struct {
			AccessKeyID                   string `xml:"AccessKeyId"`
			SecretAccessKey, SessionToken string
			Expiration                    time.Time
		}
	}
	_, keys, err := c.accountKeys(ctx)
	if err == nil {
		r := request{method: http.MethodGet, query: url.Values{"session": {""}}}
		err = c.send(ctx, *c.address.Load(), keys, r, document("CreateSessionResult", &result))
	}
	if refusesKeys(err) {
		c.account.Store(nil)
	}
	if err != nil {
		// Not wrapped: this refusal must not be taken for the answer to the caller's request.
		return aws.Credentials{}, errors.New("s3express:CreateSession: " + err.Error())
	}
	given := result.Credentials
	return aws.Credentials{
		AccessKeyID: given.AccessKeyID, SecretAccessKey: given.SecretAccessKey, SessionToken: given.SessionToken,
		Source: sessionSource, CanExpire: true, Expires: given.Expiration,
	}, nil
}

// send makes one attempt. Its error has the keys removed.
func (c *client) send(ctx context.Context, to address, keys aws.Credentials, r request, accept accepter) (err error) {
	defer func() {
		if answer, ok := errors.AsType[*answerError](err); ok {
			answer.redact(keys)
		} else if err != nil {
			err = errors.New(printable(redact(err.Error(), keys)))
		}
	}()
	defer recoverAs(&err, "Options.Transport")
	signed, err := c.sign(ctx, to, keys, r)
	if err != nil {
		return err
	}
	response, err := c.opts.Transport.RoundTrip(signed)
	if err != nil {
		return fmt.Errorf("%s: %w", signed.URL.Host, err)
	}
	if response.Body == nil { // http.Client lets a RoundTripper do this
		response.Body = http.NoBody
	}
	return accept(response)
}

func (c *client) sign(ctx context.Context, to address, keys aws.Credentials, r request) (*http.Request, error) {
	signed, err := http.NewRequestWithContext(ctx, r.method, to.url(r.key, r.query), http.NoBody)
	if err != nil {
		return nil, err
	}
	if r.body != nil && r.body.Size() > 0 {
		signed.Body, signed.ContentLength = io.NopCloser(io.NewSectionReader(r.body, 0, r.body.Size())), r.body.Size()
	}
	maps.Copy(signed.Header, r.header)
	payload := cmp.Or(r.sha256, emptySHA256)
	signed.Header.Set("X-Amz-Content-Sha256", payload)
	if keys.Source == sessionSource {
		signed.Header.Set("X-Amz-S3session-Token", keys.SessionToken)
		keys.SessionToken = ""
	}
	err = c.signer.SignHTTP(ctx, keys, signed, payload, to.service(), to.region, time.Now())
	// These are not signed, because proxies change them, and Google's own does.
	signed.Header.Set("Accept-Encoding", "identity")
	signed.Header.Set("User-Agent", "seglog")
	return signed, err
}

// recoverAs, when deferred, turns a panic of the user's code into an error. That code may
// run in a goroutine that the user did not start, where a panic would end the process.
func recoverAs(err *error, what string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s panicked: %v", what, r)
	}
}
