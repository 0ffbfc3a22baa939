package s3_test

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

// inMemory carries requests to a handler without a socket, so that it works in a synctest bubble.
type inMemory http.HandlerFunc

func (handler inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	handler(w, r)
	return w.Result(), nil
}

func storeOn(t *testing.T, bucket, region string, handler http.HandlerFunc) tier.Store {
	t.Helper()
	store, err := s3.New("s3://"+bucket+"/prefix", s3.Options{
		Endpoint: "https://127.0.0.1", Region: region, Transport: inMemory(handler), Credentials: s3.Static("KEYID", "SECRET", "TOKEN"),
	})
	require.NoError(t, err)
	return store
}

// standIn is a bucket in memory. It always needs a checksum, as one with Object Lock does,
// and its fields add the other behaviour that providers document.
type standIn struct {
	directory    bool // Amazon's directory buckets: prefixes end in a slash, no Content-MD5, no upload-id-marker
	google       bool // deleting a missing key is NoSuchKey, and x-amz-checksum-* is refused
	exactUploads bool // MinIO: an upload is listed only by its whole key
	pageSize     int

	mu      sync.Mutex
	objects map[string][]byte
	uploads map[string]map[int][]byte // parts, by the upload's ID, which is its key
}

func (b *standIn) init() *standIn {
	b.objects, b.uploads, b.pageSize = map[string][]byte{}, map[string]map[int][]byte{}, cmp.Or(b.pageSize, 1000)
	return b
}

func (b *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		refuse(w, http.StatusBadRequest, "IncompleteBody", "")
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	_, key, _ := strings.Cut(r.URL.Path[1:], "/")
	query := r.URL.Query()
	object, exists := b.objects[key]
	parts := b.uploads[query.Get("uploadId")]
	switch {
	case key == "":
		b.list(w, query)
	case query.Has("uploadId") && parts == nil:
		refuse(w, http.StatusNotFound, "NoSuchUpload", "")
	case r.Method == http.MethodPut && !b.acceptsChecksum(r.Header, body):
		refuse(w, http.StatusBadRequest, "InvalidRequest", "the checksum is missing, wrong or not supported")
	case r.Method == http.MethodPut && parts != nil:
		number, _ := strconv.Atoi(query.Get("partNumber"))
		parts[number] = body
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, number))
	case r.Method == http.MethodPut:
		b.objects[key] = body
		w.Header().Set("ETag", `"object"`)
	case query.Has("uploads") && b.directory != (r.Header.Get("X-Amz-Checksum-Algorithm") == "CRC32"):
		refuse(w, http.StatusBadRequest, "InvalidRequest", "the upload does not declare the checksum that its parts have")
	case r.Method == http.MethodPost && parts == nil:
		b.uploads[key] = map[int][]byte{}
		_, _ = fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%s</UploadId></InitiateMultipartUploadResult>", key)
	case r.Method == http.MethodPost:
		b.complete(w, key, body)
	case r.Method == http.MethodDelete && parts != nil:
		delete(b.uploads, key)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodDelete && (exists || !b.google):
		delete(b.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case !exists:
		refuse(w, http.StatusNotFound, "NoSuchKey", "")
	default:
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("ETag", `"object"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(object))
	}
}

func crc32Of(data []byte) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data)))
}

func (b *standIn) acceptsChecksum(header http.Header, body []byte) bool {
	crc, digest := header.Get("X-Amz-Checksum-Crc32"), header.Get("Content-Md5")
	if b.directory {
		return digest == "" && crc == crc32Of(body)
	}
	want := md5.Sum(body)
	return digest == base64.StdEncoding.EncodeToString(want[:]) && (crc == "" || !b.google)
}

func (b *standIn) complete(w http.ResponseWriter, key string, body []byte) {
	var request struct {
		Part []struct {
			PartNumber          int
			ETag, ChecksumCRC32 string
		}
	}
	_ = xml.Unmarshal(body, &request)
	var object []byte
	for i, p := range request.Part {
		data := b.uploads[key][i+1]
		if p.PartNumber != i+1 || p.ETag != fmt.Sprintf(`"%d"`, i+1) || b.directory && p.ChecksumCRC32 != crc32Of(data) {
			refuse(w, http.StatusOK, "InvalidPart", "")
			return
		}
		object = append(object, data...)
	}
	b.objects[key] = object
	delete(b.uploads, key)
	_, _ = io.WriteString(w, xml.Header+"\n \n<CompleteMultipartUploadResult/>")
}

func (b *standIn) list(w http.ResponseWriter, query url.Values) {
	prefix, ofUploads := query.Get("prefix"), query.Has("uploads")
	if b.directory && (!strings.HasSuffix(prefix, "/") || query.Has("upload-id-marker")) {
		refuse(w, http.StatusBadRequest, "InvalidRequest", "This bucket does not support a prefix that does not end in a delimiter.")
		return
	}
	root, entry, marker := "ListBucketResult", "<Contents><Key>%s</Key><Size>%v</Size></Contents>", "NextContinuationToken"
	keys := slices.Sorted(maps.Keys(b.objects))
	if ofUploads {
		root, entry, marker = "ListMultipartUploadsResult", "<Upload><Key>%s</Key><UploadId>%v</UploadId></Upload>", "NextKeyMarker"
		keys = slices.Sorted(maps.Keys(b.uploads))
	}
	keys = slices.DeleteFunc(keys, func(key string) bool {
		isPassed := key <= query.Get("continuation-token")+query.Get("key-marker")
		return isPassed || !strings.HasPrefix(key, prefix) || ofUploads && b.exactUploads && key != prefix
	})
	_, _ = fmt.Fprintf(w, "<%s><EncodingType>url</EncodingType><IsTruncated>%v</IsTruncated>", root, len(keys) > b.pageSize)
	if len(keys) > b.pageSize {
		keys = keys[:b.pageSize]
		_, _ = fmt.Fprintf(w, "<%s>%s</%[1]s>", marker, keys[len(keys)-1])
	}
	for _, key := range keys {
		detail := strconv.Itoa(len(b.objects[key]))
		if ofUploads {
			detail = key
		}
		_, _ = fmt.Fprintf(w, entry, url.QueryEscape(key), detail)
	}
	_, _ = fmt.Fprintf(w, "</%s>", root)
}
