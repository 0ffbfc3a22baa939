// Package tiertest is the conformance suite for a tier.Store.
package tiertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/seglog/seglog/tier"
)

// Run checks every requirement of tier.Store except durability. Each subtest calls empty
// to get a new, empty store. The largest object has 17 MiB, and the longest listing has
// 1,001 names.
func Run(t *testing.T, empty func(t *testing.T) tier.Store) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"Ranges", suite.ranges}, {"Large", suite.large}, {"Replace", suite.replace}, {"Delete", suite.delete},
		{"Prefixes", suite.prefixes}, {"Pages", suite.pages}, {"FailedPut", suite.failedPut}, {"Cancelled", suite.cancelled},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(suite{t, empty(t)}) })
	}
}

type suite struct {
	*testing.T
	store tier.Store
}

const large = 17<<20 + 1

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data) // cannot fail
	return data
}

func (s suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s suite) put(name string, data []byte) error {
	return s.store.Put(s.Context(), name, bytes.NewReader(data), int64(len(data)))
}

func (s suite) get(ctx context.Context, name string, offset, length int) ([]byte, error) {
	body, err := s.store.Get(ctx, name, int64(offset), int64(length))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	return data, errors.Join(err, body.Close())
}

func (s suite) wantBytes(name string, offset, length int, want []byte) {
	s.Helper()
	if got, err := s.get(s.Context(), name, offset, length); err != nil || !bytes.Equal(got, want) {
		s.Fatalf("Get(%q, %d, %d) gave %d bytes and error %v; want the %d that were put", name, offset, length, len(got), err, len(want))
	}
}

func (s suite) wantAbsent(name string) {
	s.Helper()
	if _, err := s.store.Get(s.Context(), name, 0, 1); !errors.Is(err, fs.ErrNotExist) {
		s.Fatalf("Get(%q) gave error %v; want fs.ErrNotExist", name, err)
	}
}

func (s suite) list(prefix string) (objects []tier.Object) {
	s.Helper()
	for o, err := range s.store.List(s.Context(), prefix) {
		s.must(err)
		objects = append(objects, o)
	}
	return objects
}

func (s suite) wantNames(prefix string, want ...string) {
	s.Helper()
	var got []string
	for _, o := range s.list(prefix) {
		got = append(got, o.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.Fatalf("List(%q) gave %q; want %q", prefix, got, want)
	}
}

func (s suite) ranges() {
	data := randomBytes(1000)
	s.must(s.store.Put(s.Context(), "a/b", bytes.NewReader(append(data, "not this"...)), 1000))
	for _, r := range [][2]int{{0, 1000}, {0, 1}, {999, 1}, {100, 200}, {900, 500}, {1000, 1}, {5000, 10}} {
		s.wantBytes("a/b", r[0], r[1], data[min(r[0], 1000):min(r[0]+r[1], 1000)])
	}
	s.must(s.put("empty", nil))
	s.wantBytes("empty", 0, 1, nil)
	s.wantAbsent("a/c")
	s.wantAbsent("x/y/z")
}

func (s suite) large() {
	data := randomBytes(large)
	s.must(s.put("large", data))
	s.wantBytes("large", 0, large, data)
	s.wantBytes("large", 16<<20-3, 7, data[16<<20-3:][:7])
	if got, want := s.list(""), []tier.Object{{Name: "large", Size: large}}; !slices.Equal(got, want) {
		s.Fatalf("List gave %v; want %v", got, want)
	}
}

func (s suite) replace() {
	s.must(s.put("a", randomBytes(200)))
	s.must(s.put("a", randomBytes(100)))
	s.wantBytes("a", 0, 200, randomBytes(100))
	s.wantNames("", "a")
}

func (s suite) delete() {
	s.must(s.put("d/a", randomBytes(1)))
	s.must(s.put("d/ab", randomBytes(2)))
	for _, name := range []string{"d/a", "d/a", "never/there"} {
		s.must(s.store.Delete(s.Context(), name))
	}
	s.wantAbsent("d/a")
	s.wantNames("", "d/ab")
	s.must(s.store.Delete(s.Context(), "d/ab"))
	s.wantNames("")
	s.must(s.put("d/a", randomBytes(3)))
	s.wantBytes("d/a", 0, 3, randomBytes(3))
}

func (s suite) prefixes() {
	all := []string{"log-1/a/x", "log-1/a/y", "log-1/b", "log-10/a", "other"}
	for _, name := range all {
		s.must(s.put(name, randomBytes(5)))
	}
	s.wantNames("", all...)
	s.wantNames("log-1", all[:4]...)
	s.wantNames("log-1/", all[:3]...)
	s.wantNames("log-1/a/x", all[0])
	s.wantNames("other/")
	s.wantNames("nothing/here")
	for _, err := range s.store.List(s.Context(), "") {
		s.must(err)
		break // the runtime panics if List yields again
	}
}

// pages puts, from several goroutines, more objects than one page of an S3 listing holds.
func (s suite) pages() {
	const workers, each = 7, 143
	names, errs := make([]string, workers*each), make([]error, workers*each)
	var group sync.WaitGroup
	for w := range workers {
		group.Go(func() {
			for i := w * each; i < (w+1)*each; i++ {
				names[i] = fmt.Sprintf("many/%04d", i)
				errs[i] = s.put(names[i], []byte(names[i]))
			}
		})
	}
	group.Wait()
	s.must(errors.Join(errs...))
	s.wantNames("many/", names...)
	s.wantBytes(names[500], 0, 100, []byte(names[500]))
}

// failingReader is an io.ReaderAt that returns fail() for any read that includes the last byte.
type failingReader struct {
	data []byte
	fail func() error
}

func (b failingReader) ReadAt(p []byte, at int64) (int, error) {
	if int(at)+len(p) >= len(b.data) {
		return 0, b.fail()
	}
	return copy(p, b.data[at:]), nil
}

func (s suite) failedPut() {
	for _, size := range []int{1000, large} {
		for _, cancels := range []bool{false, true} {
			ctx, cancel := context.WithCancel(s.Context())
			err := s.store.Put(ctx, "p/broken", failingReader{randomBytes(size), func() error {
				if cancels {
					cancel()
				}
				return errors.New("the data cannot be read")
			}}, int64(size))
			cancel()
			if err == nil {
				s.Fatalf("a Put of %d bytes that could not be read gave no error", size)
			}
			s.wantAbsent("p/broken")
			for _, o := range s.list("p/") {
				if o.Name != "p/broken" || !o.Unfinished {
					s.Fatalf("after a failed Put, List gave %+v", o)
				}
			}
			s.must(s.store.Delete(s.Context(), "p/broken"))
			s.wantNames("")
		}
	}
	if s.store.Put(s.Context(), "short", bytes.NewReader(randomBytes(10)), 11) == nil {
		s.Fatal("a Put with fewer bytes than its size gave no error")
	}
	s.wantAbsent("short")
}

func (s suite) cancelled() {
	s.must(s.put("a", randomBytes(10)))
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	errs := map[string]error{"Put": s.store.Put(ctx, "b", bytes.NewReader(randomBytes(10)), 10), "Delete": s.store.Delete(ctx, "a"), "List": nil}
	_, errs["Get"] = s.get(ctx, "a", 0, 10)
	for _, err := range s.store.List(ctx, "") {
		errs["List"] = err
	}
	for method, err := range errs {
		if !errors.Is(err, context.Canceled) {
			s.Errorf("%s gave error %v; want context.Canceled", method, err)
		}
	}
	s.wantNames("", "a")
}
