package s3

import (
	"bytes"
	"context"
	"crypto/fips140"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	partSize      = 16 << 20 // a larger object is sent as a multipart upload
	maxParts      = 10_000   // S3's limit
	parallelParts = 4
	objectType    = "application/octet-stream"
	crc32Header   = "X-Amz-Checksum-Crc32"
)

func (s *store) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	var err error
	object := io.NewSectionReader(guardedReader{data}, 0, size)
	switch {
	case size < 0:
		err = errors.New("the size is negative")
	case size <= partSize:
		_, err = s.putBytes(ctx, request{key: s.prefix + name}, object)
	default:
		err = s.putInParts(ctx, s.prefix+name, object)
	}
	return s.failure(ctx, "put", name, err)
}

// guardedReader turns a panic into an error, since net/http reads a body in a goroutine of
// its own.
type guardedReader struct{ data io.ReaderAt }

func (g guardedReader) ReadAt(p []byte, at int64) (n int, err error) {
	defer recoverAs(&err, "the reader of the data")
	return g.data.ReadAt(p, at)
}

// usesCRC32 reports whether puts carry a CRC32 in place of Content-MD5. Object Lock needs
// one of the two. Content-MD5 is the one that servers other than Amazon's agree on, but
// directory buckets do not support it.
func (s *store) usesCRC32() bool { return isDirectoryBucket(s.bucket) || fips140.Enforced() }

// part is what the server needs back about each part, to complete a multipart upload.
type part struct {
	PartNumber    int
	ETag          string
	ChecksumCRC32 string `xml:",omitempty"`
}

// putBytes sends r as the PUT of an object or a part. It reads data once for the checksums
// and once for each attempt, and so needs no buffer of its size.
func (s *store) putBytes(ctx context.Context, r request, data *io.SectionReader) (part, error) {
	r.method, r.body = http.MethodPut, data
	if err := s.addChecksums(ctx, &r); err != nil {
		return part{}, err
	}
	sent := part{ChecksumCRC32: r.header.Get(crc32Header)}
	err := s.do(ctx, r, func(response *http.Response) error {
		sent.ETag = response.Header.Get("ETag")
		if response.StatusCode != http.StatusOK || sent.ETag == "" {
			return unexpected(response)
		}
		// S3's success has no body. A web server's page has one, and often an ETag too.
		if _, err := io.ReadFull(response.Body, make([]byte, 1)); err != io.EOF {
			return unexpected(response)
		}
		return response.Body.Close()
	})
	return sent, err
}

func (s *store) addChecksums(ctx context.Context, r *request) error {
	to, _, err := s.prepare(ctx)
	if err != nil {
		return err
	}
	name, checksum := "Content-Md5", md5.New()
	if s.usesCRC32() {
		name, checksum = crc32Header, crc32.NewIEEE()
	}
	var payload hash.Hash
	hashes := io.Writer(checksum)
	if to.endpoint.Scheme == "http" { // without TLS, only the signature protects the body
		payload = sha256.New()
		hashes = io.MultiWriter(checksum, payload)
	}
	n, err := io.Copy(hashes, io.NewSectionReader(r.body, 0, r.body.Size()))
	if err != nil {
		return err
	} else if n < r.body.Size() {
		return errors.New("the data is shorter than its size")
	}
	r.header = http.Header{"Content-Type": {objectType}, name: {base64.StdEncoding.EncodeToString(checksum.Sum(nil))}}
	r.sha256 = unsignedPayload
	if payload != nil {
		r.sha256 = hex.EncodeToString(payload.Sum(nil))
	}
	return nil
}

func (s *store) putInParts(ctx context.Context, key string, object *io.SectionReader) error {
	create := request{method: http.MethodPost, key: key, query: url.Values{"uploads": {""}}, header: http.Header{"Content-Type": {objectType}}}
	if s.usesCRC32() {
		create.header.Set("X-Amz-Checksum-Algorithm", "CRC32")
	}
	var u upload
	if err := s.do(ctx, create, document("InitiateMultipartUploadResult", &u)); err != nil {
		return err
	} else if u.ID == "" {
		return errors.New("the server gave the multipart upload no ID")
	}
	u.Key = key
	parts, err := s.putParts(ctx, u, object)
	if err == nil {
		err = s.complete(ctx, u, parts)
	}
	if err != nil {
		// If this fails too, the upload stays as an unfinished object, for Delete.
		brief, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		_ = s.abort(brief, u)
	}
	return err
}

// putParts sends parts of equal size, as Cloudflare R2 requires, and a shorter last one.
func (s *store) putParts(ctx context.Context, u upload, object *io.SectionReader) ([]part, error) {
	size := max(partSize, object.Size()/maxParts+1)
	parts := make([]part, (object.Size()+size-1)/size)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var taken atomic.Int64
	var senders sync.WaitGroup
	for range parallelParts {
		senders.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(parts)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				number := int(i) + 1
				r := request{key: u.Key, query: url.Values{"uploadId": {u.ID}, "partNumber": {strconv.Itoa(number)}}}
				sent, err := s.putBytes(ctx, r, io.NewSectionReader(object, i*size, min(size, object.Size()-i*size)))
				if err != nil {
					fail(err)
				}
				sent.PartNumber = number
				parts[i] = sent
			}
		})
	}
	senders.Wait()
	return parts, context.Cause(ctx)
}

func (s *store) complete(ctx context.Context, u upload, parts []part) error {
	body, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ CompleteMultipartUpload"`
		Part    []part
	}{Part: parts})
	if err != nil {
		return err
	}
	digest := sha256.Sum256(body)
	return s.do(ctx, request{
		method: http.MethodPost, key: u.Key, query: url.Values{"uploadId": {u.ID}}, header: http.Header{"Content-Type": {"application/xml"}},
		body: io.NewSectionReader(bytes.NewReader(body), 0, int64(len(body))), sha256: hex.EncodeToString(digest[:]),
	}, document("CompleteMultipartUploadResult", new(struct{})))
}
