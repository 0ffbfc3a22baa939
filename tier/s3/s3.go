// Package s3 is a tier.Store in a bucket of Amazon S3, or of any server that
// speaks its protocol.
//
// # Invariants
//
// The store keeps the invariants of package tier, by these rules:
//
//  1. An answer counts only if it has the form that S3 documents for that request.
//     Anything else, such as a proxy's page, is an error whatever its status.
//  2. Only S3's own NoSuchKey means that an object is absent, and only the size that S3
//     states means that an object has ended.
//  3. A listing ends only at a page that is not truncated. A truncated page that does not
//     lead on to a new one is an error.
//  4. Every put carries a checksum.
//  5. Credentials come from the first source that is configured. If it fails, the request
//     fails, and no later source is tried.
//  6. Requests go only to the endpoint, or to Amazon's for the bucket's region. A
//     redirect's Location is never followed.
//
// An unfinished object is a multipart upload that was neither completed nor aborted. If
// the server denies or does not implement listing or aborting those, List and Delete skip
// them, and the bucket needs a lifecycle rule to abort them.
//
// Errors have the credentials removed, even if the server echoes them. A panic in
// Options.Transport, or in the data given to Put, becomes an error. The store has no lock
// of its own, and is safe for concurrent use.
//
// The package makes its own requests because S3 clients break the first two rules: they
// take any 404 for a missing key, or any 200 for an empty listing.
package s3

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/seglog/seglog/tier"
)

// Options configure New. With the zero value, the endpoint, region and credentials come
// from the environment, as for the AWS tools.
type Options struct {
	_ [0]func() // not comparable, so that a field of any type can be added

	// Endpoint is the server, such as http://127.0.0.1:8333. The default is
	// $AWS_ENDPOINT_URL_S3, then $AWS_ENDPOINT_URL, then the profile's, then Amazon's.
	Endpoint string
	// Region defaults to $AWS_REGION, then $AWS_DEFAULT_REGION, then the profile's. With
	// none, the first request asks the server. If the server says that the bucket is in
	// another region, the store uses that one. A directory bucket needs the right one.
	Region string
	// PathStyle always names the bucket in the path. Without it, the bucket is in
	// the host name for Amazon, Google and Alibaba, and in the path for others.
	PathStyle bool
	// Credentials, if nil, come from the first of these that is configured: the
	// environment, the profile in the shared config and credentials files, and the role
	// of a web identity, a container or an instance. If not nil, no profile is read.
	Credentials *Credentials
	// Transport, if not nil, carries the requests to the bucket.
	Transport http.RoundTripper
}

// New returns the Store at a location such as s3://bucket/prefix. The bucket must
// exist. New makes no request, and leaves it to the requests to report a profile or
// credentials that do not work.
func New(location string, opts Options) (tier.Store, error) {
	// The errors quote neither URL, because a malformed one may contain a password.
	u, err := url.Parse(location)
	if err != nil || !isBucketURL(u) {
		return nil, errors.New("the location of an S3 tier is s3://bucket or s3://bucket/prefix, with a valid bucket name and no credentials, port or query")
	}
	s := new(store)
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if !fs.ValidPath(prefix) || prefix == "." {
			return nil, errors.New("the prefix of an S3 tier cannot have an empty part, . or .. between its slashes")
		}
		s.prefix = prefix + "/"
	}
	opts.Endpoint = cmp.Or(opts.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	opts.Region = cmp.Or(opts.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if _, err := parseEndpoint(opts.Endpoint); err != nil {
		return nil, err
	}
	s.client = newClient(u.Host, opts)
	s.listsOnlyDirectories.Store(isDirectoryBucket(s.bucket))
	return s, nil
}

func isBucketURL(u *url.URL) bool {
	hasExtras := u.User != nil || u.Port() != "" || u.RawQuery != "" || u.Fragment != ""
	return u.Scheme == "s3" && s3utils.CheckValidBucketName(u.Host) == nil && !hasExtras
}

type store struct {
	*client
	prefix string
	// listsOnlyDirectories is set once the server is known to refuse a prefix that does not
	// end in a slash.
	listsOnlyDirectories atomic.Bool
}

func (s *store) String() string { return "s3://" + s.bucket + "/" + s.prefix }

// failure converts err to an *fs.PathError. The cause is ctx's error if ctx has ended, and
// otherwise only err's text, so that no other missing file looks like a missing object.
func (s *store) failure(ctx context.Context, op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: s.String() + name, Err: cmp.Or(ctx.Err(), errors.New(err.Error()))}
}

func (s *store) Delete(ctx context.Context, name string) error {
	// The object goes first, so that its space is freed even if uploads cannot be listed.
	key := s.prefix + name
	if err := s.remove(ctx, request{key: key}); err != nil {
		return s.failure(ctx, "delete", name, err)
	}
	uploads, err := s.uploads(ctx, key)
	for _, u := range uploads {
		if u.Key == key && err == nil {
			err = s.abort(ctx, u)
		}
	}
	return s.failure(ctx, "delete", name, err)
}

// abort discards a multipart upload, unless the server does not allow that.
func (s *store) abort(ctx context.Context, u upload) error {
	err := s.remove(ctx, request{key: u.Key, query: url.Values{"uploadId": {u.ID}}})
	if isNotAllowed(err) {
		return nil
	}
	return err
}

// remove sends r as a DELETE. It succeeds if there was nothing to remove, which Amazon
// answers with 204 for an object, and Google with NoSuchKey.
func (s *store) remove(ctx context.Context, r request) error {
	r.method = http.MethodDelete
	err := s.do(ctx, r, func(response *http.Response) error {
		if response.StatusCode != http.StatusNoContent {
			return unexpected(response)
		}
		return response.Body.Close()
	})
	if isAbsent(err) {
		return nil
	}
	return err
}
