package s3

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// maxDocument bounds the XML that is read from one answer. A page of 1,000 of the longest
// keys has about 4 MiB.
const maxDocument = 16 << 20

// answerError is an answer other than the success that a request expects.
type answerError struct {
	status int
	header http.Header
	root   string // the outermost element of the body, if that is XML

	// From S3's error document. Without one, code is empty, and the answer may be anyone's.
	code, message, region string
}

// advice says what to do about the refusals that trying again does not cure.
var advice = map[string]string{
	"AuthorizationHeaderMalformed": regionAdvice,
	"InvalidObjectState":           "restore the object, and remove the rule that archives objects",
	"NoSuchBucket":                 "check the bucket's name and the endpoint",
	"RequestTimeTooSkewed":         "correct this machine's clock",
}

const regionAdvice = "set AWS_REGION (Options.Region) to the bucket's region, and check the endpoint"

func (e *answerError) Error() string {
	text := printable(e.code + ": " + e.message)
	if e.code == "" {
		// The body is left out: a proxy's page can be long, and can quote the request.
		text = fmt.Sprintf("the answer is not S3's (status %d, Content-Type %q); check the endpoint and any proxy", e.status, mediaType(e.header))
	}
	if isRedirect := e.status/100 == 3; isRedirect {
		return text + "; " + regionAdvice
	} else if remedy, ok := advice[e.code]; ok {
		return text + "; " + remedy
	}
	return text
}

// redact removes keys that the server echoed.
func (e *answerError) redact(keys aws.Credentials) { e.message = redact(e.message, keys) }

var expectedRegion = regexp.MustCompile(`expecting '([^']+)'`)

// bucketRegion returns the region that the answer says the bucket is in, if it names one.
func (e *answerError) bucketRegion() string {
	region := cmp.Or(e.header.Get("X-Amz-Bucket-Region"), e.region)
	if match := expectedRegion.FindStringSubmatch(e.message); region == "" && match != nil {
		region = match[1]
	}
	isRefusal := e.status/100 == 3 || e.status == http.StatusBadRequest || e.status == http.StatusForbidden
	if !isRefusal || !regionName.MatchString(region) {
		return ""
	}
	return region
}

// isTransient reports whether the same request may succeed in a moment.
func (e *answerError) isTransient() bool {
	switch e.code {
	case "InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "OperationAborted", "BadDigest", "IncompleteBody":
		return true
	}
	isServerError := e.status >= 500 && e.status != http.StatusNotImplemented
	return isServerError || e.status == http.StatusRequestTimeout || e.status == http.StatusTooManyRequests
}

// hasCode reports whether err is S3's own refusal, with one of these codes.
func hasCode(err error, codes ...string) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && slices.Contains(codes, answer.code)
}

// isAbsent reports whether S3 itself said that there is no such object or upload.
func isAbsent(err error) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.status == http.StatusNotFound && hasCode(err, "NoSuchKey", "NoSuchUpload")
}

// isNotAllowed reports whether the server denies, or does not implement, a request.
func isNotAllowed(err error) bool {
	return hasCode(err, "AccessDenied", "NotImplemented", "MethodNotAllowed")
}

// refusesKeys reports whether newer credentials may cure err.
func refusesKeys(err error) bool {
	return hasCode(err, "ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId", "SignatureDoesNotMatch")
}

// unexpected reads and closes a response that is not the success that was expected, and
// returns the error for it.
func unexpected(response *http.Response) error { return decode[struct{}](response, "", nil) }

// decode reads and closes a response, which must be a 200 whose body is a whole XML
// document with this root element. S3 can send an error document with status 200 too.
func decode[T any](response *http.Response, root string, into *T) error {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
	if err != nil {
		return fmt.Errorf("the answer broke off: %w", err)
	}
	var document struct {
		XMLName               xml.Name
		Code, Message, Region string
	}
	answer := &answerError{status: response.StatusCode, header: response.Header}
	if xml.Unmarshal(body, &document) == nil {
		answer.root = document.XMLName.Local
	}
	if answer.root == "Error" {
		answer.code, answer.message, answer.region = document.Code, document.Message, document.Region
	}
	if into == nil || answer.status != http.StatusOK || answer.root != root || xml.Unmarshal(body, into) != nil {
		return answer
	}
	return nil
}

func mediaType(header http.Header) string {
	name, _, _ := mime.ParseMediaType(header.Get("Content-Type")) // empty if it is malformed
	return name
}

// printable makes a server's text fit for one line of a terminal or a log.
func printable(text string) string {
	return fmt.Sprintf("%.600s", strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text))
}
