package s3

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Credentials are access keys supplied by the program. Printing or encoding a Credentials
// does not reveal them.
type Credentials struct{ value credentials.Value }

// Static returns fixed credentials. The session token may be empty.
func Static(accessKeyID, secretAccessKey, sessionToken string) *Credentials {
	return &Credentials{credentials.Value{
		AccessKeyID: accessKeyID, SecretAccessKey: secretAccessKey, SessionToken: sessionToken, SignerType: credentials.SignatureV4,
	}}
}

const redacted = "[redacted]"

// Format prints "[redacted]" for every verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// credentialChain finds credentials. It remembers the latest, so that redact can remove
// them from error messages.
type credentialChain struct {
	credentials.Chain
	last atomic.Pointer[credentials.Value]
}

func newCredentialChain(given *Credentials) *credentialChain {
	c := new(credentialChain)
	if given != nil {
		c.Providers = []credentials.Provider{&credentials.Static{Value: given.value}}
		return c
	}
	c.Providers = []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	role := &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}}
	webIdentity := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != ""
	container := os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "" || os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
	if !webIdentity && !container { // any role is the EC2 instance's
		if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
			return c
		}
		role.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	}
	c.Providers = append(c.Providers, role)
	return c
}

func (c *credentialChain) cached() *credentials.Credentials { return credentials.New(c) }

// RetrieveWithCredContext fails if no provider has credentials. credentials.Chain alone
// would send the request unsigned.
func (c *credentialChain) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := c.Chain.RetrieveWithCredContext(cc)
	if err != nil || value.AccessKeyID == "" || value.SecretAccessKey == "" {
		return value, errors.New("there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE, or attach a role")
	}
	c.last.Store(&value)
	return value, nil
}

func (c *credentialChain) redact(text string) string {
	if v := c.last.Load(); v != nil {
		for _, secret := range []string{v.SessionToken, v.SecretAccessKey, v.AccessKeyID} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, redacted)
			}
		}
	}
	return text
}
