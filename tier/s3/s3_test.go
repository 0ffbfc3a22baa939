package s3_test

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

// isolate leaves no source of credentials, and no way to the metadata service.
func isolate(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
}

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

func TestCredentialChain(t *testing.T) {
	metadata := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/role") {
			_, _ = io.WriteString(w, `{"Code":"Success","AccessKeyID":"INSTANCE","SecretAccessKey":"s","Expiration":"2999-01-01T00:00:00Z"}`)
		} else {
			_, _ = io.WriteString(w, "role")
		}
	})
	var request atomic.Value
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		request.Store(r.URL.Path + " " + r.Header.Get("Authorization"))
		refuse(w, http.StatusNotFound, "NoSuchKey", "")
	})
	isolate(t)
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_REGION", "there")
	signedBy := func(opts s3.Options) (string, error) {
		request.Store("")
		store, err := s3.New("s3://bucket/a/b/", opts)
		require.NoError(t, err)
		_, err = store.Get(t.Context(), "name", 0, 1)
		return request.Load().(string), err
	}
	expect := func(key string, opts s3.Options) {
		t.Helper()
		got, err := signedBy(opts)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.Regexp(t, `^/bucket/a/b/name .*Credential=`+key+`/\d+/there/`, got)
	}

	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata)
	got, err := signedBy(s3.Options{})
	require.ErrorContains(t, err, "there are no AWS credentials")
	require.Empty(t, got)

	// Each source that is added takes precedence over those before it.
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	expect("INSTANCE", s3.Options{})
	require.NoError(t, os.WriteFile(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), []byte("[default]\naws_access_key_id=FILE\naws_secret_access_key=s\n"), 0o600))
	expect("FILE", s3.Options{})
	t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "s")
	expect("ENV", s3.Options{})
	expect("CODE", s3.Options{Credentials: s3.Static("CODE", "s", "")})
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
