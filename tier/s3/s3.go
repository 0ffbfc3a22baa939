// Package s3 is a tier.Store in a bucket of Amazon S3, or of any server that
// speaks its protocol.
//
// The store keeps the invariants of package tier. An unfinished object is a multipart
// upload that was neither completed nor aborted. If the server denies or does not
// implement ListMultipartUploads, List and Delete skip such uploads, and the bucket needs
// a lifecycle rule to abort them.
//
// Errors have the credentials removed, even if the server echoes them. The store has no
// lock of its own, and is safe for concurrent use.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/seglog/seglog/tier"
)

// Options configure New. With the zero value, the endpoint, region and credentials come
// from the environment, as for the AWS tools.
type Options struct {
	_ [0]func() // not comparable, so that a field of any type can be added

	// Endpoint is the server, such as http://127.0.0.1:8333. The default is
	// $AWS_ENDPOINT_URL_S3, then $AWS_ENDPOINT_URL, then Amazon's.
	Endpoint string
	// Region defaults to $AWS_REGION, then $AWS_DEFAULT_REGION. With none, the
	// first request asks the server.
	Region string
	// PathStyle always names the bucket in the path. Without it, the bucket is in
	// the host name for Amazon, Google and Alibaba, and in the path for others.
	PathStyle bool
	// Credentials, if nil, come from the first of these that has any: the
	// environment, the shared credentials file, and the role of a web identity, a
	// container or an instance.
	Credentials *Credentials
	// Transport, if not nil, carries the requests to the bucket.
	Transport http.RoundTripper
}

const (
	partSize = 16 << 20 // a larger object is sent as a multipart upload
	attempts = 3        // for each request; after that, retrying is up to the caller
)

// New returns the Store at a location such as s3://bucket/prefix. The bucket must
// exist. New makes no request.
func New(location string, opts Options) (tier.Store, error) {
	// The errors quote neither URL, because a malformed one may contain a password.
	u, err := url.Parse(location)
	if err != nil || !isBucketURL(u) {
		return nil, errors.New("the location of an S3 tier is s3://bucket or s3://bucket/prefix, with a valid bucket name and no credentials, port or query")
	}
	s := &store{bucket: u.Host}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if !fs.ValidPath(prefix) || prefix == "." {
			return nil, errors.New("the prefix of an S3 tier cannot have an empty part, . or .. between its slashes")
		}
		s.prefix = prefix + "/"
	}
	server, err := url.Parse(cmp.Or(opts.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || !isEndpointURL(server) {
		return nil, errors.New("the S3 endpoint is http://host:port or https://host:port, with no credentials, path or query")
	}
	s.creds = newCredentialChain(opts.Credentials)
	config := &minio.Options{
		Creds: s.creds.cached(), Secure: server.Scheme == "https", Transport: opts.Transport, MaxRetries: attempts,
		Region: cmp.Or(opts.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	}
	if opts.PathStyle {
		config.BucketLookup = minio.BucketLookupPath
	}
	s.core, err = minio.NewCore(server.Host, config)
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint: %w", err)
	}
	return s, nil
}

func isBucketURL(u *url.URL) bool {
	hasExtras := u.User != nil || u.Port() != "" || u.RawQuery != "" || u.Fragment != ""
	return u.Scheme == "s3" && s3utils.CheckValidBucketName(u.Host) == nil && !hasExtras
}

func isEndpointURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	hasExtras := u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != ""
	return isHTTP && u.Host != "" && !hasExtras
}

type store struct {
	core           *minio.Core
	creds          *credentialChain
	bucket, prefix string
}

func (s *store) String() string { return "s3://" + s.bucket + "/" + s.prefix }

// failure converts err to an *fs.PathError. The cause is ctx's error if ctx has ended, and
// otherwise only err's text, with any credentials that the server echoed removed.
func (s *store) failure(ctx context.Context, op, name string, err error) error {
	if err == nil {
		return nil
	}
	cause := ctx.Err()
	if response := minio.ToErrorResponse(err); cause == nil && response.Code != "" {
		cause = errors.New(s.creds.redact(response.Code + ": " + response.Message))
	} else if cause == nil {
		cause = errors.New(s.creds.redact(err.Error()))
	}
	return &fs.PathError{Op: op, Path: s.String() + name, Err: cause}
}

func (s *store) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	_, err := s.core.Client.PutObject(ctx, s.bucket, s.prefix+name, io.NewSectionReader(data, 0, size), size, minio.PutObjectOptions{PartSize: partSize})
	return s.failure(ctx, "put", name, err)
}

func (s *store) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	var opts minio.GetObjectOptions
	if err := opts.SetRange(offset, offset+length-1); err != nil {
		return nil, s.failure(ctx, "get", name, err)
	}
	body, _, header, err := s.core.GetObject(ctx, s.bucket, s.prefix+name, opts)
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey:
		return nil, &fs.PathError{Op: "get", Path: s.String() + name, Err: fs.ErrNotExist}
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, nil
	case err != nil:
		return nil, s.failure(ctx, "get", name, err)
	case offset > 0 && !strings.HasPrefix(header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)):
		return nil, s.failure(ctx, "get", name, errors.Join(errors.New("the server ignored the range"), body.Close()))
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(body, length), body}, nil
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	return func(yield func(tier.Object, error) bool) {
		var err error
		for o := range s.core.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true}) {
			if o.Err != nil {
				err = o.Err
				break
			}
			if strings.HasSuffix(o.Key, "/") { // a directory marker, which some tools create
				continue
			}
			if !yield(tier.Object{Name: strings.TrimPrefix(o.Key, s.prefix), Size: o.Size}, nil) {
				return
			}
		}
		var uploads []minio.ObjectMultipartInfo
		err = cmp.Or(err, ctx.Err()) // if ctx is cancelled, ListObjectsIter stops without an error
		if err == nil {
			uploads, err = s.uploads(ctx, prefix)
		}
		if err != nil {
			yield(tier.Object{}, s.failure(ctx, "list", prefix, err))
			return
		}
		for _, u := range uploads {
			if !yield(tier.Object{Name: strings.TrimPrefix(u.Key, s.prefix), Unfinished: true}, nil) {
				return
			}
		}
	}
}

// uploads returns the multipart uploads under a prefix that were neither
// completed nor aborted. It returns none if the server refuses to list them.
func (s *store) uploads(ctx context.Context, prefix string) (all []minio.ObjectMultipartInfo, err error) {
	for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
		page, err = s.core.ListMultipartUploads(ctx, s.bucket, s.prefix+prefix, page.NextKeyMarker, page.NextUploadIDMarker, "", 1000)
		if code := minio.ToErrorResponse(err).Code; code == minio.AccessDenied || code == minio.NotImplemented {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, page.Uploads...)
	}
	return all, nil
}

func (s *store) Delete(ctx context.Context, name string) error {
	uploads, err := s.uploads(ctx, name)
	for _, u := range uploads {
		if u.Key == s.prefix+name && err == nil {
			err = s.core.AbortMultipartUpload(ctx, s.bucket, u.Key, u.UploadID)
			if minio.ToErrorResponse(err).Code == minio.NoSuchUpload {
				err = nil
			}
		}
	}
	if err == nil {
		err = s.core.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{})
	}
	return s.failure(ctx, "delete", name, err)
}
