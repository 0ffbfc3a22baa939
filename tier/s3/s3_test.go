package s3_test

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func mock(t *testing.T, handler http.HandlerFunc) tier.Store {
	store, err := s3.New("s3://bucket/prefix", s3.Options{Endpoint: serve(t, handler), Region: "here", Credentials: s3.Static("KEYID", "SECRET", "TOKEN")})
	require.NoError(t, err)
	return store
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

func TestSecretsStayOutOfText(t *testing.T) {
	store := mock(t, func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "SignatureDoesNotMatch", "you sent KEYID, SECRET and TOKEN")
	})
	_, err := store.Get(t.Context(), "name", 0, 1)
	errs := []error{err, store.Put(t.Context(), "name", strings.NewReader("x"), 1), store.Delete(t.Context(), "name")}
	for _, err := range store.List(t.Context(), "") {
		errs = append(errs, err)
	}
	require.Len(t, errs, 4)
	opts := s3.Options{Credentials: s3.Static("KEYID", "SECRET", "TOKEN")}
	encoded, err := json.Marshal(opts)
	require.NoError(t, err)
	text := fmt.Sprintf("%v %+v %#v %s", store, opts, opts, encoded)
	for _, err := range errs {
		require.ErrorContains(t, err, "SignatureDoesNotMatch")
		text += fmt.Sprintf("%v %#v", err, err)
	}
	for location, endpoint := range map[string]string{
		"s3://KEYID:SECRET@bucket": "", "s3://KEYID:SECRET/x@bucket": "", "s3://bucket?key=SECRET": "", "bucket/SECRET": "", "s3://": "",
		"s3://bucket/a/../SECRET": "", "s3://bucket": "http://KEYID:SECRET@127.0.0.1", "s3://bucket/a": "127.0.0.1:9000",
	} {
		_, err := s3.New(location, s3.Options{Endpoint: endpoint, Credentials: opts.Credentials})
		require.Error(t, err, location)
		text += err.Error()
	}
	require.NotRegexp(t, "KEYID|SECRET|TOKEN", text)
}

func TestAFailureIsNeitherErrNotExistNorEOF(t *testing.T) {
	object := func(w http.ResponseWriter, length string) {
		w.Header().Set("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
		w.Header().Set("Content-Length", length)
		_, _ = io.WriteString(w, "12345")
	}
	for want, handler := range map[string]http.HandlerFunc{
		"NoSuchBucket":      func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "NoSuchBucket", "") },
		"ignored the range": func(w http.ResponseWriter, _ *http.Request) { object(w, "5") },
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", "bytes 10-19/100")
			object(w, "10")
		},
	} {
		body, err := mock(t, handler).Get(t.Context(), "name", 10, 10)
		if err == nil {
			_, err = io.ReadAll(body)
			require.NoError(t, body.Close())
		}
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestUnfinishedUploadsAreListedAndAborted(t *testing.T) {
	var aborted atomic.Value
	store := mock(t, func(w http.ResponseWriter, r *http.Request) {
		const page = "<ListMultipartUploadsResult><IsTruncated>%v</IsTruncated><NextKeyMarker>next</NextKeyMarker>" +
			"<Upload><Key>prefix/%s</Key><UploadId>id-%[2]s</UploadId></Upload></ListMultipartUploadsResult>"
		switch query := r.URL.Query(); {
		case query.Has("uploads") && query.Get("key-marker") == "":
			_, _ = fmt.Fprintf(w, page, true, "a")
		case query.Has("uploads"):
			_, _ = fmt.Fprintf(w, page, false, "ab")
		case r.Method == http.MethodGet:
			_, _ = io.WriteString(w, "<ListBucketResult></ListBucketResult>")
		default:
			if query.Has("uploadId") {
				aborted.Store(query.Get("uploadId"))
			}
			w.WriteHeader(http.StatusNoContent)
		}
	})
	var listed []tier.Object
	for o, err := range store.List(t.Context(), "") {
		require.NoError(t, err)
		listed = append(listed, o)
	}
	require.Equal(t, []tier.Object{{Name: "a", Unfinished: true}, {Name: "ab", Unfinished: true}}, listed)
	require.NoError(t, store.Delete(t.Context(), "a"))
	require.Equal(t, "id-a", aborted.Load())
}
