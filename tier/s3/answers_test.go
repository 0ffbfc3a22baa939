package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// answer is a fixed response. Its header has one "Name: value" on each line.
type answer struct {
	status       int
	header, body string
}

func (a answer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	for line := range strings.Lines(a.header) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		w.Header().Set(name, value)
	}
	w.WriteHeader(a.status)
	_, _ = io.WriteString(w, a.body)
}

func refusal(status int, code string) answer {
	return answer{status, "Content-Type: application/xml", "<Error><Code>" + code + "</Code></Error>"}
}

const (
	webPage    = "<html><body>Down for maintenance</body></html>"
	staticFile = "ETag: \"1\"\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\n"
)

// foreignAnswers are right for no request.
var foreignAnswers = map[string]answer{
	"a plain 404":            {404, "Content-Type: text/plain", "404 page not found"},
	"an empty 404":           {404, "", ""},
	"a JSON 404":             {404, "Content-Type: application/json", `{"Code":"NoSuchKey"}`},
	"a website's 404":        {404, "Content-Type: text/html", "<html><Code>NoSuchKey</Code></html>"},
	"a 404 that breaks off":  {404, "", "<Error><Code>NoSuchKey</Code>"},
	"a plain 403":            {403, "", "Forbidden"},
	"a plain 416":            {416, "", "Range Not Satisfiable"},
	"a plain 501":            {501, "", "Not Implemented"},
	"a 502":                  {502, "Content-Type: text/html", webPage},
	"a login redirect":       {302, "Location: http://127.0.0.2/login", ""},
	"a 304":                  {304, staticFile, ""},
	"an empty 200":           {200, "Content-Length: 0", ""},
	"an empty 202":           {202, "", ""},
	"a page":                 {200, staticFile + "Content-Type: text/html; charset=utf-8", webPage},
	"a text file":            {200, staticFile + "Content-Type: text/plain\nContent-Length: 2", "OK"},
	"the range of a page":    {206, staticFile + "Content-Type: text/html\nContent-Range: bytes 0-45/46", webPage},
	"a list of buckets":      {200, "Content-Type: application/xml", "<ListAllMyBucketsResult/>"},
	"an error with 200":      refusal(200, "InternalError"),
	"no bucket":              refusal(404, "NoSuchBucket"),
	"NoSuchKey with a 503":   refusal(503, "NoSuchKey"),
	"keys that have expired": refusal(400, "ExpiredToken"),
}

// Each request that the store makes gets each foreign answer in turn, while the others work.
func TestAForeignAnswerToAnyRequestIsAnError(t *testing.T) {
	small := func(t *testing.T, s tier.Store) error { return s.Put(t.Context(), "a", strings.NewReader("x"), 1) }
	listing := func(t *testing.T, s tier.Store) error { _, err := list(t, s, ""); return err }
	deletion := func(t *testing.T, s tier.Store) error { return s.Delete(t.Context(), "a") }
	data := bytes.NewReader(make([]byte, 16<<20+1))
	large := func(t *testing.T, s tier.Store) error { return s.Put(t.Context(), "a", data, data.Size()) }
	for name, c := range map[string]struct {
		method, parameter string
		call              func(*testing.T, tier.Store) error
	}{
		"GetObject":               {"GET", "", func(t *testing.T, s tier.Store) error { _, err := get(t, s, "a", 0, 100); return err }},
		"PutObject":               {"PUT", "", small},
		"CreateMultipartUpload":   {"POST", "uploads", large},
		"UploadPart":              {"PUT", "partNumber", large},
		"CompleteMultipartUpload": {"POST", "uploadId", large},
		"ListObjectsV2":           {"GET", "list-type", listing},
		"its second page":         {"GET", "continuation-token", listing},
		"ListMultipartUploads":    {"GET", "uploads", listing},
		"DeleteObject":            {"DELETE", "", deletion},
		"AbortMultipartUpload":    {"DELETE", "uploadId", deletion},
	} {
		t.Run(name, func(t *testing.T) {
			for what, foreign := range foreignAnswers {
				synctest.Test(t, func(t *testing.T) {
					b := (&standIn{directory: true, pageSize: 1}).init()
					b.objects["prefix/a"], b.objects["prefix/b"], b.uploads["prefix/a"] = nil, nil, map[int][]byte{}
					var hit atomic.Bool
					err := c.call(t, storeOn(t, directoryBucket, "here", func(w http.ResponseWriter, r *http.Request) {
						switch {
						case r.Method == c.method && (r.URL.Query().Has(c.parameter) || r.URL.RawQuery == c.parameter):
							hit.Store(true)
							foreign.ServeHTTP(w, r)
						case r.Method == http.MethodPut: // storing each part would be slow
							w.Header().Set("ETag", "part")
						default:
							b.ServeHTTP(w, r)
						}
					}))
					require.True(t, hit.Load())
					require.Error(t, err, what)
					require.NotErrorIs(t, err, fs.ErrNotExist, what)
				})
			}
		})
	}
}

func TestGetTakesOnlyTheBytesThatWereAskedFor(t *testing.T) {
	const object, failure = staticFile + "Content-Type: application/octet-stream\n", "an error"
	for name, c := range map[string]struct {
		offset int64 // of five bytes
		answer answer
		want   string
	}{
		"the range":                 {2, answer{206, object + "Content-Range: bytes 2-6/10", "23456"}, "23456"},
		"the end of the object":     {2, answer{206, object + "Content-Range: bytes 2-3/4", "23"}, "23"},
		"more than the range":       {2, answer{206, object + "Content-Range: bytes 2-9/10", "23456789"}, "23456"},
		"the range, with 200":       {2, answer{200, object + "Content-Range: bytes 2-6/10", "23456"}, "23456"},
		"the whole object":          {0, answer{200, object + "Content-Length: 10", "0123456789"}, "01234"},
		"past the end":              {2, refusal(416, "InvalidRange"), ""},
		"past the end, by its size": {2, answer{416, "Content-Range: bytes */2", ""}, ""},

		"less than the range":      {2, answer{206, object + "Content-Range: bytes 2-3/10", "23"}, failure},
		"less, of an unknown size": {2, answer{206, object + "Content-Range: bytes 2-3/*", "23"}, failure},
		"a body that ends early":   {2, answer{206, object + "Content-Range: bytes 2-6/10", "23"}, failure},
		"another range":            {0, answer{206, object + "Content-Range: bytes 5-9/10", "56789"}, failure},
		"206 with no range":        {0, answer{206, object, "01"}, failure},
		"no way to tell the end":   {0, answer{200, object, "01"}, failure},
		"compressed on the way":    {0, answer{206, object + "Content-Range: bytes 0-4/10\nContent-Encoding: gzip", "zzzzz"}, failure},
		"416 within the object":    {2, answer{416, "Content-Range: bytes */10", ""}, failure},
		"an archived object":       {2, refusal(403, "InvalidObjectState"), failure},
	} {
		synctest.Test(t, func(t *testing.T) {
			data, err := get(t, storeOn(t, "bucket", "here", c.answer.ServeHTTP), "a", c.offset, 5)
			if c.want == failure {
				require.Error(t, err, name)
				require.NotErrorIs(t, err, fs.ErrNotExist, name)
			} else {
				require.NoError(t, err, name)
				require.Equal(t, c.want, string(data), name)
			}
		})
	}
}

func TestAListingThatCannotBeFinishedIsAnError(t *testing.T) {
	const (
		truncated = "<IsTruncated>true</IsTruncated>"
		markers   = "<NextContinuationToken>MARKER</NextContinuationToken><NextKeyMarker>MARKER</NextKeyMarker>"
		entries   = "<Contents><Key>prefix/KEY</Key><Size>1</Size></Contents><Upload><Key>prefix/KEY</Key><UploadId>1</UploadId></Upload>"
	)
	fill := func(template string, marker, key int) string {
		return strings.NewReplacer("MARKER", strconv.Itoa(marker), "KEY", strconv.Itoa(key)).Replace(template)
	}
	for name, c := range map[string]struct {
		page     func(n int) string
		requests int
	}{
		"no marker":           {func(n int) string { return fill(truncated+entries, n, n) }, 1},
		"the same marker":     {func(n int) string { return fill(truncated+markers+entries, 0, n) }, 2},
		"markers in a cycle":  {func(n int) string { return fill(truncated+markers, n%3, n) }, 4},
		"the same entries":    {func(n int) string { return fill(truncated+markers+entries, n, 0) }, 2},
		"endless empty pages": {func(n int) string { return fill(truncated+markers, n, n) }, 1001},
		"a page cut short":    {func(int) string { return "<Contents><Key>prefix/a" }, 1},
		"no size":             {func(int) string { return "<Contents><Key>prefix/a</Key></Contents>" }, 1},
		"another prefix":      {func(int) string { return "<Contents><Key>other/a</Key><Size>1</Size></Contents>" }, 1},
		"directories":         {func(int) string { return "<CommonPrefixes><Prefix>prefix/d/</Prefix></CommonPrefixes>" }, 1},
		"no upload ID":        {func(int) string { return "<Upload><Key>prefix/a</Key></Upload>" }, 1},
	} {
		for parameter, root := range map[string]string{"list-type": "ListBucketResult", "uploads": "ListMultipartUploadsResult"} {
			requests, empty := 0, new(standIn).init()
			_, err := list(t, storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
				if !r.URL.Query().Has(parameter) {
					empty.ServeHTTP(w, r)
					return
				}
				requests++
				_, _ = fmt.Fprintf(w, "<%s>%s</%[1]s>", root, c.page(requests))
			}), "")
			require.Error(t, err, name)
			require.Equal(t, c.requests, requests, name)
		}
	}
}

func TestEmptyPagesOfAVersionedBucketArePassed(t *testing.T) {
	b := new(standIn).init()
	b.objects["prefix/a"] = nil
	pages := 0
	objects, err := list(t, storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
		pages++
		if pages > 5 {
			b.ServeHTTP(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>%d</NextContinuationToken></ListBucketResult>", pages)
	}), "")
	require.NoError(t, err)
	require.Equal(t, []tier.Object{{Name: "a"}}, objects)
}

func TestAServersTextStaysText(t *testing.T) {
	_, err := get(t, storeOn(t, "bucket", "here", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "AccessDenied", "one\ntwo\u009b2J"+strings.Repeat("x", 10_000))
	}), "a", 0, 1)
	require.ErrorContains(t, err, "AccessDenied: one two 2J")
	require.Less(t, len(err.Error()), 1000)
}

func TestALogBehindABrokenProxyIsUnavailableAndNotDamaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(standIn).init()
		var server atomic.Pointer[http.Handler]
		server.Store(new(http.Handler(b)))
		dir, store := t.TempDir(), storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) { (*server.Load()).ServeHTTP(w, r) })
		p, err := partition.Open(dir, partition.Options{Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
		require.NoError(t, err)
		defer func() { require.NoError(t, p.Close()) }()
		_, err = p.Append(partition.Record{Value: []byte("cold")})
		require.NoError(t, errors.Join(err, p.Roll()))
		result, err := p.Retain(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, result.Evicted)

		for name, foreign := range foreignAnswers {
			server.Store(new(http.Handler(foreign)))
			_, err = p.Get(t.Context(), 0)
			require.ErrorIs(t, err, partition.ErrUnavailable, name)
			_, err = partition.Verify(t.Context(), dir, partition.VerifyOptions{Tier: store})
			require.ErrorIs(t, err, partition.ErrUnavailable, name)
			require.NotErrorIs(t, err, partition.ErrCorrupt, name)
		}
		server.Store(new(http.Handler(b)))
		r, err := p.Get(t.Context(), 0)
		require.NoError(t, err)
		require.Equal(t, "cold", string(r.Value))
	})
}
