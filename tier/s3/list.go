package s3

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/seglog/seglog/tier"
)

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	return func(yield func(tier.Object, error) bool) {
		for p, err := range s.pages(ctx, objectListing, s.prefix+prefix) {
			if err != nil {
				yield(tier.Object{}, s.failure(ctx, "list", prefix, err))
				return
			}
			for _, o := range p.Contents {
				isDirectoryMarker := strings.HasSuffix(o.Key, "/") // some tools create these
				if isDirectoryMarker || !strings.HasPrefix(o.Key, s.prefix+prefix) {
					continue
				}
				if !yield(tier.Object{Name: strings.TrimPrefix(o.Key, s.prefix), Size: *o.Size}, nil) {
					return
				}
			}
		}
		uploads, err := s.uploads(ctx, s.prefix+prefix)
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

// upload is a multipart upload that was neither completed nor aborted.
type upload struct {
	Key string
	ID  string `xml:"UploadId"`
}

// uploads returns those whose keys start with prefix, or none if the server does not list uploads.
func (s *store) uploads(ctx context.Context, prefix string) (found []upload, err error) {
	for p, err := range s.pages(ctx, uploadListing, prefix) {
		answer, isAnswer := errors.AsType[*answerError](err)
		listsObjectsInstead := isAnswer && answer.root == objectListing.root
		if isNotAllowed(err) || isAbsent(err) || listsObjectsInstead {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		for _, u := range p.Uploads {
			if strings.HasPrefix(u.Key, prefix) {
				found = append(found, u)
			}
		}
	}
	return found, nil
}

// listing is a kind of listing: the parameter that asks for it, and the root element of its pages.
type listing struct{ parameter, value, root string }

var (
	objectListing = listing{"list-type", "2", "ListBucketResult"}
	uploadListing = listing{"uploads", "", "ListMultipartUploadsResult"}
)

// page is one answer to either kind of listing.
type page struct {
	Contents []struct {
		Key  string
		Size *int64
	}
	Uploads        []upload `xml:"Upload"`
	CommonPrefixes []struct{}
	EncodingType   string

	IsTruncated           *bool
	NextContinuationToken string
	NextKeyMarker         string
	NextUploadIDMarker    string `xml:"NextUploadIdMarker"`
}

// maxEmptyPages is how many truncated pages in a row may be empty. A versioned bucket sends
// such pages while it passes over delete markers.
const maxEmptyPages = 1000

// pages yields a listing that has at least the keys that start with prefix. After yielding
// an error, it stops.
func (s *store) pages(ctx context.Context, kind listing, prefix string) iter.Seq2[*page, error] {
	return func(yield func(*page, error) bool) {
		p, asked, err := s.firstPage(ctx, kind, prefix)
		progress := pagination{markers: map[string]bool{}, firstEntries: map[upload]bool{}}
		for err == nil {
			var marker url.Values
			marker, err = progress.next(p)
			if err != nil {
				break
			}
			if !yield(p, nil) || marker == nil {
				return
			}
			p, err = s.page(ctx, kind, asked, marker)
		}
		yield(nil, err)
	}
}

// firstPage also returns the prefix that the server accepted. A directory bucket accepts
// only one that ends in a slash, but MinIO finds an upload only by its whole key, so the
// exact prefix is tried first.
func (s *store) firstPage(ctx context.Context, kind listing, prefix string) (p *page, asked string, err error) {
	directory := prefix[:strings.LastIndex(prefix, "/")+1]
	if !s.listsOnlyDirectories.Load() {
		p, err = s.page(ctx, kind, prefix, nil)
		answer, isAnswer := errors.AsType[*answerError](err)
		mayRefusePrefix := isAnswer && (answer.status == http.StatusBadRequest || answer.status == http.StatusNotImplemented)
		if !mayRefusePrefix || prefix == directory {
			return p, prefix, err
		}
	}
	p, err = s.page(ctx, kind, directory, nil)
	if err == nil {
		s.listsOnlyDirectories.Store(true)
	}
	return p, directory, err
}

func (s *store) page(ctx context.Context, kind listing, prefix string, marker url.Values) (*page, error) {
	// Keys come URL-encoded because another program's may have bytes that XML cannot carry.
	query := url.Values{kind.parameter: {kind.value}, "prefix": {prefix}, "encoding-type": {"url"}}
	maps.Copy(query, marker)
	p := new(page)
	if err := s.do(ctx, request{method: http.MethodGet, query: query}, document(kind.root, p)); err != nil {
		return nil, err
	}
	if err := p.decodeKeys(); err != nil {
		return nil, err
	}
	return p, p.check(prefix)
}

func (p *page) decodeKeys() (err error) {
	if p.EncodingType != "url" {
		return nil
	}
	keys := []*string{&p.NextKeyMarker}
	for i := range p.Contents {
		keys = append(keys, &p.Contents[i].Key)
	}
	for i := range p.Uploads {
		keys = append(keys, &p.Uploads[i].Key)
	}
	for _, key := range keys {
		if *key, err = url.QueryUnescape(*key); err != nil {
			return fmt.Errorf("a key in the listing: %w", err)
		}
	}
	return nil
}

// check refuses a page that would make objects look absent or damaged.
func (p *page) check(prefix string) error {
	if len(p.CommonPrefixes) > 0 {
		return errors.New("the listing has directories in place of their objects")
	}
	for _, o := range p.Contents {
		if !strings.HasPrefix(o.Key, prefix) {
			return errors.New("the listing is not of the prefix that was asked for; check any proxy's cache")
		} else if o.Size == nil || *o.Size < 0 {
			return errors.New("the listing has an object without a size")
		}
	}
	for _, u := range p.Uploads {
		if u.ID == "" { // aborting that would delete the object of the same key
			return errors.New("the listing has an upload without an ID")
		}
	}
	return nil
}

// pagination checks that each page of a listing leads on to a new one.
type pagination struct {
	markers      map[string]bool
	firstEntries map[upload]bool // of each page; an object's has no ID
	emptyPages   int
}

// next returns the parameters that ask for the page after p, or nil if p is the last.
func (g *pagination) next(p *page) (url.Values, error) {
	isTruncated := p.NextContinuationToken != "" || p.NextKeyMarker != ""
	if p.IsTruncated != nil {
		isTruncated = *p.IsTruncated
	}
	if !isTruncated {
		return nil, nil
	}
	marker := url.Values{}
	switch {
	case p.NextContinuationToken != "":
		marker.Set("continuation-token", p.NextContinuationToken)
	case p.NextKeyMarker != "":
		marker.Set("key-marker", p.NextKeyMarker)
		if p.NextUploadIDMarker != "" { // a directory bucket has none
			marker.Set("upload-id-marker", p.NextUploadIDMarker)
		}
	default:
		return nil, errors.New("a page of the listing is truncated, and has no marker for the next")
	}

	var first upload
	if len(p.Contents) > 0 {
		first.Key = p.Contents[0].Key
	} else if len(p.Uploads) > 0 {
		first = p.Uploads[0]
	}
	if g.markers[marker.Encode()] || g.firstEntries[first] {
		return nil, errors.New("the listing repeats a page")
	}
	g.markers[marker.Encode()] = true
	if first != (upload{}) {
		g.firstEntries[first], g.emptyPages = true, 0
		return marker, nil
	}
	g.emptyPages++
	if g.emptyPages > maxEmptyPages {
		return nil, fmt.Errorf("the listing has %d empty pages in a row; in a versioned bucket, add a lifecycle rule that expires delete markers", maxEmptyPages)
	}
	return marker, nil
}
