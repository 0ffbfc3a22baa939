package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"slices"
	"strings"
)

func (s *store) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if offset < 0 || length <= 0 {
		return nil, s.failure(ctx, "get", name, fmt.Errorf("%d bytes from byte %d is not a range", length, offset))
	}
	want := byteRange{offset, offset + min(length, math.MaxInt64-offset)}
	r := request{method: http.MethodGet, key: s.prefix + name, header: http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", want.from, want.to-1)}}}
	var body io.ReadCloser
	err := s.do(ctx, r, func(response *http.Response) (err error) {
		body, err = want.accept(response)
		return err
	})
	if isAbsent(err) && hasCode(err, "NoSuchKey") {
		return nil, &fs.PathError{Op: "get", Path: s.String() + name, Err: fs.ErrNotExist}
	}
	return body, s.failure(ctx, "get", name, err)
}

// byteRange is the bytes from from up to, but without, to.
type byteRange struct{ from, to int64 }

// accept returns the bytes of the range that the object has.
func (want byteRange) accept(response *http.Response) (io.ReadCloser, error) {
	switch {
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return want.acceptPastEnd(response)
	case isWhole(response) && want.from > 0:
		return nil, errors.Join(errors.New("the server ignored the range; check the endpoint and any proxy"), response.Body.Close())
	case !carriesObject(response):
		return nil, unexpected(response)
	}
	size, err := want.objectSize(response)
	if err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	if size < 0 { // the whole object, in chunks, whose framing shows where it ends
		return &objectReader{response.Body, want.to, false}, nil
	}
	return &objectReader{response.Body, min(want.to, size) - want.from, true}, nil
}

// acceptPastEnd takes a 416 for the end of the object, if S3's code or the object's size
// bears that out.
func (want byteRange) acceptPastEnd(response *http.Response) (io.ReadCloser, error) {
	err := unexpected(response)
	isPastEnd := hasCode(err, "InvalidRange")
	var size int64
	if _, scanErr := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes */%d", &size); scanErr == nil {
		isPastEnd = size <= want.from && (isPastEnd || mediaType(response.Header) != "text/html")
	}
	if !isPastEnd {
		return nil, err
	}
	return http.NoBody, nil
}

// isWhole reports whether a response claims to be a whole object, and not a range.
func isWhole(response *http.Response) bool {
	return response.StatusCode == http.StatusOK && response.Header.Get("Content-Range") == ""
}

// carriesObject reports whether the body of a response is an object's own bytes. A web
// server in S3's place can send a page with status 200, or even the range of one.
func carriesObject(response *http.Response) bool {
	header, kind := response.Header, mediaType(response.Header)
	// Some servers store "aws-chunked" from the upload, although they have decoded the data.
	isEncoded := response.Uncompressed || !slices.Contains([]string{"", "identity", "aws-chunked"}, header.Get("Content-Encoding"))
	switch {
	case isEncoded || kind == "text/html":
		return false
	case isWhole(response):
		isStored := header.Get("ETag") != "" || header.Get("Last-Modified") != ""
		looksLikeS3 := strings.HasSuffix(kind, "/octet-stream") || header.Get("X-Amz-Request-Id") != "" || response.ContentLength == 0
		return isStored && looksLikeS3
	}
	return response.StatusCode == http.StatusPartialContent || response.StatusCode == http.StatusOK
}

// objectSize checks that the body starts where the range does, and returns the size of the
// whole object. That is -1 if the body is the whole object, and only its end will tell.
func (want byteRange) objectSize(response *http.Response) (int64, error) {
	contentRange := response.Header.Get("Content-Range")
	if isWhole(response) {
		endsWithConnection := response.ContentLength < 0 && response.ProtoMajor == 1 && len(response.TransferEncoding) == 0
		if endsWithConnection {
			return 0, errors.New("the server did not say how long the object is")
		}
		return response.ContentLength, nil
	}
	var first, last, size int64
	n, _ := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size)
	if n == 2 { // the size is "*", so the object is not known to end inside the range
		size = math.MaxInt64
	}
	if n < 2 || first != want.from || last < first || first >= size {
		return 0, fmt.Errorf("the server answered a request for bytes %d-%d with the range %.60q", want.from, want.to-1, contentRange)
	}
	return size, nil
}

// objectReader reads at most left bytes of a body.
type objectReader struct {
	io.ReadCloser
	left  int64
	exact bool // the object is known to have them all, so an earlier end is a broken transfer
}

func (r *objectReader) Read(p []byte) (n int, err error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	defer recoverAs(&err, "Options.Transport")
	n, err = r.ReadCloser.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	if err == io.EOF && r.left > 0 && r.exact {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
