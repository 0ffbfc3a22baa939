package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/tiertest"
)

const directoryBucket = "bucket--usw2-az1--x-s3"

func list(t *testing.T, store tier.Store, prefix string) (objects []tier.Object, err error) {
	for o, err := range store.List(t.Context(), prefix) {
		if err != nil {
			return objects, err
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func get(t *testing.T, store tier.Store, name string, offset, length int64) ([]byte, error) {
	body, err := store.Get(t.Context(), name, offset, length)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func TestStandInsConform(t *testing.T) {
	t.Run("Google", func(t *testing.T) {
		tiertest.Run(t, func(t *testing.T) tier.Store {
			return storeOn(t, "bucket", "here", (&standIn{google: true}).init().ServeHTTP)
		})
	})
	t.Run("a directory bucket", func(t *testing.T) {
		tiertest.Run(t, func(t *testing.T) tier.Store {
			return storeOn(t, directoryBucket, "here", (&standIn{directory: true}).init().ServeHTTP)
		})
	})
}

func TestRetentionEmptiesEachKindOfBucket(t *testing.T) {
	for name, b := range map[string]*standIn{"google": {google: true}, directoryBucket: {directory: true, pageSize: 2}} {
		t.Run(name, func(t *testing.T) {
			store := storeOn(t, name, "here", b.init().ServeHTTP)
			p, err := partition.Open(t.TempDir(), partition.Options{Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
			require.NoError(t, err)
			defer func() { require.NoError(t, p.Close()) }()
			holdsRecords := func() bool {
				_, err := p.Retain(t.Context())
				require.NoError(t, err)
				return bytes.Contains(bytes.Join(slices.Collect(maps.Values(b.objects)), nil), []byte("a cold record"))
			}
			for range 3 {
				_, err = p.Append(partition.Record{Value: []byte("a cold record")})
				require.NoError(t, errors.Join(err, p.Roll()))
			}
			require.True(t, holdsRecords())
			require.NoError(t, p.DeleteBefore(3))
			require.False(t, holdsRecords())
		})
	}
}

func TestDeleteFindsUploadsHoweverTheyAreListed(t *testing.T) {
	for name, c := range map[string]struct {
		name   string
		bucket *standIn
	}{
		"a directory bucket":              {directoryBucket, &standIn{directory: true, pageSize: 1}},
		"a directory bucket, by an alias": {"alias", &standIn{directory: true, pageSize: 1}},
		"MinIO":                           {"bucket", &standIn{exactUploads: true}},
	} {
		t.Run(name, func(t *testing.T) {
			b := c.bucket.init()
			store := storeOn(t, c.name, "here", b.ServeHTTP)
			for _, key := range []string{"prefix/d/a", "prefix/d/b", "prefix/d/bc"} {
				b.objects[key], b.uploads[key] = nil, map[int][]byte{}
			}
			require.NoError(t, store.Delete(t.Context(), "d/b"))
			require.Equal(t, []string{"prefix/d/a", "prefix/d/bc"}, slices.Sorted(maps.Keys(b.objects)))
			require.Equal(t, []string{"prefix/d/a", "prefix/d/bc"}, slices.Sorted(maps.Keys(b.uploads)))
		})
	}
}

func TestAServerThatKeepsUploadsToItself(t *testing.T) {
	for name, c := range map[string]struct {
		parameter string
		answer    answer
	}{
		"listing is denied":          {"uploads", refusal(403, "AccessDenied")},
		"listing is not implemented": {"uploads", refusal(501, "NotImplemented")},
		"it lists objects instead":   {"uploads", answer{status: 200, body: "<ListBucketResult/>"}},
		"aborting is denied":         {"uploadId", refusal(403, "AccessDenied")},
		"the upload has just gone":   {"uploadId", refusal(404, "NoSuchUpload")},
	} {
		t.Run(name, func(t *testing.T) {
			b := new(standIn).init()
			b.objects["prefix/a"], b.uploads["prefix/a"] = nil, map[int][]byte{}
			store := storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Has(c.parameter) {
					c.answer.ServeHTTP(w, r)
				} else {
					b.ServeHTTP(w, r)
				}
			})
			require.NoError(t, store.Delete(t.Context(), "a"))
			require.Empty(t, b.objects)
			_, err := list(t, store, "")
			require.NoError(t, err)
		})
	}
}

func TestTheBucketsRegionIsFound(t *testing.T) {
	const region = "eu-west-1"
	malformed := "<Error><Code>AuthorizationHeaderMalformed</Code>%s</Error>"
	for name, wrongRegion := range map[string]answer{
		"a redirect":    {301, "X-Amz-Bucket-Region: " + region, "<Error><Code>PermanentRedirect</Code></Error>"},
		"a bare 307":    {307, "X-Amz-Bucket-Region: " + region + "\nLocation: http://127.0.0.2/", ""},
		"an element":    {400, "", fmt.Sprintf(malformed, "<Region>"+region+"</Region>")},
		"only its text": {400, "", fmt.Sprintf(malformed, "<Message>the region is wrong; expecting '"+region+"'</Message>")},
	} {
		for _, configured := range []string{"", "us-west-2"} {
			t.Run(name+" "+configured, func(t *testing.T) {
				isolate(t)
				b, misdirected := new(standIn).init(), 0
				store := storeOn(t, "bucket", configured, func(w http.ResponseWriter, r *http.Request) {
					assert.Equal(t, "127.0.0.1", r.Host)
					switch {
					case r.URL.Query().Has("location"):
						refuse(w, http.StatusForbidden, "AccessDenied", "")
					case !strings.Contains(r.Header.Get("Authorization"), "/"+region+"/"):
						misdirected++
						wrongRegion.ServeHTTP(w, r)
					default:
						b.ServeHTTP(w, r)
					}
				})
				require.NoError(t, store.Put(t.Context(), "a", strings.NewReader("data"), 4))
				data, err := get(t, store, "a", 0, 10)
				require.NoError(t, err)
				require.Equal(t, "data", string(data))
				require.Equal(t, 1, misdirected)
			})
		}
	}
}

func TestTheServerIsAskedForTheRegionOnce(t *testing.T) {
	isolate(t)
	var signedFor []string
	store := storeOn(t, "bucket", "", func(w http.ResponseWriter, r *http.Request) {
		signedFor = append(signedFor, credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))[2])
		_, _ = io.WriteString(w, "<LocationConstraint>EU</LocationConstraint>")
	})
	for range 2 {
		_, err := get(t, store, "a", 0, 1)
		require.Error(t, err)
	}
	require.Equal(t, []string{"us-east-1", "eu-west-1", "eu-west-1"}, signedFor)
}

func TestARedirectThatCannotBeFollowedSaysWhatToSet(t *testing.T) {
	for _, header := range []string{"", "X-Amz-Bucket-Region: eu-west-1", "X-Amz-Bucket-Region: 127.0.0.2/"} {
		requests := 0
		_, err := list(t, storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
			requests++
			assert.NotContains(t, r.Header.Get("Authorization"), "127.0.0.2")
			answer{301, header, "<Error><Code>PermanentRedirect</Code></Error>"}.ServeHTTP(w, r)
		}), "")
		require.ErrorContains(t, err, "AWS_REGION")
		require.LessOrEqual(t, requests, 2)
	}
}

func TestEachRequestIsRetriedAfterATransientFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, seen := new(standIn).init(), new(sync.Map)
		failures := []answer{refusal(503, "SlowDown"), refusal(400, "RequestTimeout"), {429, "Retry-After: 1", ""}, {502, "", webPage}}
		var count atomic.Int64
		store := storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
			switch _, isRetry := seen.LoadOrStore(r.Method+r.URL.String(), nil); {
			case isRetry:
				b.ServeHTTP(w, r)
			case r.Method == http.MethodPost:
				refuse(w, http.StatusOK, "InternalError", "")
			default:
				failures[int(count.Add(1))%len(failures)].ServeHTTP(w, r)
			}
		})
		data := append(make([]byte, 16<<20), "end"...)
		require.NoError(t, store.Put(t.Context(), "a", bytes.NewReader(data), int64(len(data))))
		end, err := get(t, store, "a", 16<<20, 10)
		require.NoError(t, err)
		require.Equal(t, "end", string(end))
		require.NoError(t, store.Delete(t.Context(), "a"))
		require.Empty(t, b.objects)
	})
}

func TestNamesAreSentAndListedUnchanged(t *testing.T) {
	store := mock(t, new(standIn).init().ServeHTTP)
	const name = "a b+c/%41?&#<日本>\x01"
	require.NoError(t, store.Put(t.Context(), name, strings.NewReader("x"), 1))
	objects, err := list(t, store, name)
	require.NoError(t, err)
	require.Equal(t, []tier.Object{{Name: name, Size: 1}}, objects)
}

// panicsOnSecondPass lets the checksum be computed, and panics when net/http reads the body.
type panicsOnSecondPass struct{ read atomic.Bool }

func (r *panicsOnSecondPass) ReadAt(p []byte, _ int64) (int, error) {
	if r.read.Swap(true) {
		panic("in the reader")
	}
	return len(p), nil
}

func TestAPanicBecomesAnError(t *testing.T) {
	b := new(standIn).init()
	require.ErrorContains(t, mock(t, b.ServeHTTP).Put(t.Context(), "a", new(panicsOnSecondPass), 10), "in the reader")

	const large = 16<<20 + 1
	store := storeOn(t, "bucket", "here", b.ServeHTTP)
	require.ErrorContains(t, store.Put(t.Context(), "a", new(panicsOnSecondPass), large), "in the reader")

	synctest.Test(t, func(t *testing.T) {
		store := storeOn(t, "bucket", "here", func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				panic("in the transport")
			}
			b.ServeHTTP(w, r)
		})
		require.ErrorContains(t, store.Put(t.Context(), "a", bytes.NewReader(make([]byte, large)), large), "in the transport")
	})
	require.Empty(t, b.objects)
	require.Empty(t, b.uploads)
}
