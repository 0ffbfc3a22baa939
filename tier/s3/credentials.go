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

// Credentials are keys given in code. Neither printing nor encoding shows them.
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

// keys finds credentials, and remembers the last so as to keep them out of errors.
type keys struct {
	credentials.Chain
	last atomic.Pointer[credentials.Value]
}

func newKeys(given *Credentials) *keys {
	k := new(keys)
	if given != nil {
		k.Providers = []credentials.Provider{&credentials.Static{Value: given.value}}
		return k
	}
	k.Providers = []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	role := &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}}
	if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") == "" {
		if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
			return k
		}
		role.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	}
	k.Providers = append(k.Providers, role)
	return k
}

func (k *keys) cached() *credentials.Credentials { return credentials.New(k) }

// RetrieveWithCredContext fails where the chain would go on unsigned.
func (k *keys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := k.Chain.RetrieveWithCredContext(cc)
	if err != nil || value.AccessKeyID == "" || value.SecretAccessKey == "" {
		return value, errors.New("there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE, or attach a role")
	}
	k.last.Store(&value)
	return value, nil
}

func (k *keys) redact(text string) string {
	if v := k.last.Load(); v != nil {
		for _, secret := range []string{v.SessionToken, v.SecretAccessKey, v.AccessKeyID} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, redacted)
			}
		}
	}
	return text
}
