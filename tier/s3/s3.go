// Package s3 is a tier.Store in a bucket of Amazon S3, or of any server that
// speaks its protocol.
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

// Options configure New. The zero value finds all it needs as the AWS tools do.
type Options struct {
	_ [0]func() // not comparable, so that a field of any type can join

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
	partSize = 16 << 20 // larger objects go up in parts
	attempts = 3        // of a request; whoever called tries again later
)

// New returns the Store at a location such as s3://bucket/prefix. The bucket must
// exist. New makes no request.
func New(location string, opts Options) (tier.Store, error) {
	// Neither URL is quoted in an error, as a mistaken one may hold a password.
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || s3utils.CheckValidBucketName(u.Host) != nil || u.Port() != "" {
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
	if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Host == "" ||
		server.User != nil || server.RawQuery != "" || strings.Trim(server.Path, "/") != "" {
		return nil, errors.New("the S3 endpoint is http://host:port or https://host:port, with no credentials, path or query")
	}
	s.keys = newKeys(opts.Credentials)
	config := &minio.Options{
		Creds: s.keys.cached(), Secure: server.Scheme == "https", Transport: opts.Transport, MaxRetries: attempts,
		Region: cmp.Or(opts.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	}
	if opts.PathStyle {
		config.BucketLookup = minio.BucketLookupPath
	}
	if s.core, err = minio.NewCore(server.Host, config); err != nil {
		return nil, fmt.Errorf("the S3 endpoint: %w", err)
	}
	return s, nil
}

type store struct {
	core           *minio.Core
	keys           *keys
	bucket, prefix string
}

func (s *store) String() string { return "s3://" + s.bucket + "/" + s.prefix }

// failure keeps of err only its text, less any secret that the server echoed.
func (s *store) failure(ctx context.Context, op, name string, err error) error {
	if err == nil {
		return nil
	}
	cause := ctx.Err()
	if response := minio.ToErrorResponse(err); cause == nil && response.Code != "" {
		cause = errors.New(s.keys.redact(response.Code + ": " + response.Message))
	} else if cause == nil {
		cause = errors.New(s.keys.redact(err.Error()))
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
			if err = o.Err; err != nil {
				break
			}
			// A name that ends in a slash is some tool's stand-in for a directory.
			if !strings.HasSuffix(o.Key, "/") && !yield(tier.Object{Name: strings.TrimPrefix(o.Key, s.prefix), Size: o.Size}, nil) {
				return
			}
		}
		var uploads []minio.ObjectMultipartInfo
		if err = cmp.Or(err, ctx.Err()); err == nil { // a listing that is cancelled just stops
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
// completed nor aborted. Where it may not ask, they are left to a lifecycle rule.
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
			if err = s.core.AbortMultipartUpload(ctx, s.bucket, u.Key, u.UploadID); minio.ToErrorResponse(err).Code == minio.NoSuchUpload {
				err = nil
			}
		}
	}
	if err == nil {
		err = s.core.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{})
	}
	return s.failure(ctx, "delete", name, err)
}
