package s3

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const amazonEndpoint, defaultRegion = "https://s3.amazonaws.com", "us-east-1"

var (
	// A region becomes part of a host name and of a header, so one that a server names must match this.
	regionName = regexp.MustCompile(`^[\w-]{1,64}$`)
	// The name of a directory bucket ends in its zone.
	directoryBucketName = regexp.MustCompile(`^.+--(.+)--x-s3$`)
	// Amazon's general endpoints, which the bucket's region replaces. Those for FIPS,
	// PrivateLink and the like are used as they are.
	amazonHost = regexp.MustCompile(`^(s3([.-](dualstack\.)?([a-z]+(-[a-z]+)+-\d+|external-1))?|s3express-control[\w.-]+)\.amazonaws\.com(\.cn)?$`)
)

func isDirectoryBucket(bucket string) bool { return directoryBucketName.MatchString(bucket) }

// parseEndpoint takes the empty string for Amazon's endpoint.
func parseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(cmp.Or(endpoint, amazonEndpoint))
	if err != nil || !isEndpointURL(u) {
		return nil, errors.New("the S3 endpoint is http://host:port or https://host:port, with no credentials, path or query")
	}
	return u, nil
}

func isEndpointURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	hasExtras := u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != ""
	return isHTTP && u.Host != "" && !hasExtras
}

// address is where a bucket is.
type address struct {
	endpoint       url.URL
	bucket, region string
	bucketInHost   bool
	needsSession   bool // requests to Amazon's directory buckets are signed with the keys of a session
}

// newAddress leaves the region empty, unless the endpoint names it.
func newAddress(endpoint url.URL, bucket string, pathStyle bool) address {
	a := address{endpoint: endpoint, bucket: bucket, region: s3utils.GetRegionFromURL(endpoint)}
	a.needsSession = isDirectoryBucket(bucket) && s3utils.IsAmazonEndpoint(endpoint)
	a.bucketInHost = a.needsSession || !pathStyle && s3utils.IsVirtualHostSupported(endpoint, bucket)
	return a
}

// service is the name that requests are signed for.
func (a address) service() string {
	switch {
	case a.needsSession:
		return "s3express"
	case s3utils.IsAmazonOutpostsEndpoint(a.endpoint):
		return "s3-outposts"
	}
	return "s3"
}

func (a address) host() string {
	if !amazonHost.MatchString(a.endpoint.Hostname()) {
		return a.endpoint.Host
	}
	name, domain := "s3.dualstack", "amazonaws.com"
	switch {
	case strings.HasPrefix(a.region, "cn-"):
		domain = "amazonaws.com.cn"
	case strings.HasPrefix(a.region, "eusc-"):
		domain = "amazonaws.eu"
	case strings.HasPrefix(a.region, "us-iso-"):
		name, domain = "s3", "c2s.ic.gov"
	case strings.HasPrefix(a.region, "us-isob-"):
		name, domain = "s3", "sc2s.sgov.gov"
	}
	if zone := directoryBucketName.FindStringSubmatch(a.bucket); zone != nil {
		name = "s3express-" + zone[1]
	}
	return name + "." + a.region + "." + domain
}

// url returns the URL of an object or, if key is empty, of the bucket.
func (a address) url(key string, query url.Values) string {
	host, path := a.host(), a.bucket+"/"+key
	if a.bucketInHost {
		host, path = a.bucket+"."+host, key
	}
	u := url.URL{Scheme: a.endpoint.Scheme, Host: host, Path: "/" + path, RawPath: "/" + s3utils.EncodePath(path), RawQuery: query.Encode()}
	return u.String()
}
