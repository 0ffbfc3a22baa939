package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go/logging"
)

// Credentials are access keys supplied by the program. Printing or encoding a Credentials
// does not reveal them.
type Credentials struct{ value aws.Credentials }

// Static returns fixed credentials. The session token may be empty.
func Static(accessKeyID, secretAccessKey, sessionToken string) *Credentials {
	return &Credentials{aws.Credentials{AccessKeyID: accessKeyID, SecretAccessKey: secretAccessKey, SessionToken: sessionToken}}
}

const redacted = "[redacted]"

// Format prints "[redacted]" for every verb.
func (Credentials) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// redact removes keys from text.
func redact(text string, keys ...aws.Credentials) string {
	for _, k := range keys {
		for _, secret := range []string{k.SessionToken, k.SecretAccessKey, k.AccessKeyID} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, redacted)
			}
		}
	}
	return text
}

// credentialsTimeout bounds one request for temporary credentials. Every call of the store
// waits for that request, and no caller's context ends it.
const credentialsTimeout = 10 * time.Second

// renewEarly keeps temporary credentials from expiring on their way to the server.
func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }

// account is what the environment and the shared files said when they were last read.
type account struct {
	provider         aws.CredentialsProvider
	endpoint, region string            // the profile's
	secrets          []aws.Credentials // those that the provider signs its own requests with
}

// loadAccount reads the environment and the shared files. It makes no request.
func loadAccount(ctx context.Context, given *Credentials, region string) (*account, error) {
	if given != nil {
		return &account{provider: credentials.StaticCredentialsProvider{Value: given.value}}, nil
	}
	env, err := config.NewEnvConfig()
	if err != nil {
		return nil, err
	}
	files := sharedFiles(env)
	profile, err := loadProfile(ctx, env, files)
	if err != nil {
		return nil, err
	}
	if err := checkNoSourceIsSkipped(env, profile); err != nil {
		return nil, err
	}
	options := []func(*config.LoadOptions) error{
		config.WithSharedConfigFiles(files.ConfigFiles),
		config.WithSharedCredentialsFiles(files.CredentialsFiles),
		config.WithRegion(cmp.Or(region, profile.Region, defaultRegion)), // for STS
		config.WithDefaultsMode(aws.DefaultsModeLegacy),                  // the mode "auto" makes a request
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(credentialsTimeout)),
		config.WithCredentialsCacheOptions(renewEarly),
		config.WithLogger(logging.Nop{}),
	}
	if !env.Credentials.HasKeys() && hasSource(profile) {
		// Otherwise the SDK prefers the machine's web identity to the profile.
		options = append(options, config.WithSharedConfigProfile(profile.Profile))
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, err
	}

	a := &account{provider: loaded.Credentials, region: profile.Region, secrets: []aws.Credentials{env.Credentials}}
	if ignore := cmp.Or(env.IgnoreConfiguredEndpoints, profile.IgnoreConfiguredEndpoints); !aws.ToBool(ignore) {
		a.endpoint = cmp.Or(profile.Services.ServiceValues["s3"]["endpoint_url"], profile.BaseEndpoint)
	}
	for p := &profile; p != nil; p = p.Source {
		a.secrets = append(a.secrets, p.Credentials)
	}
	return a, nil
}

func sharedFiles(env config.EnvConfig) config.LoadSharedConfigOptions {
	files := func(named, usual string) []string {
		if named != "" {
			return []string{named}
		}
		home, err := os.UserHomeDir()
		if err != nil {
			return []string{} // nil would mean the SDK's default
		}
		path := filepath.Join(home, ".aws", usual)
		if _, err := os.Stat(path); err != nil { // a service often inherits another user's $HOME
			return []string{}
		}
		return []string{path}
	}
	return config.LoadSharedConfigOptions{
		ConfigFiles:      files(env.SharedConfigFile, "config"),
		CredentialsFiles: files(env.SharedCredentialsFile, "credentials"),
		Logger:           logging.Nop{},
	}
}

// loadProfile returns the profile in use. Only the default profile may be absent.
func loadProfile(ctx context.Context, env config.EnvConfig, files config.LoadSharedConfigOptions) (config.SharedConfig, error) {
	// The SDK takes a file that it cannot read for an empty one.
	for _, path := range append(files.ConfigFiles, files.CredentialsFiles...) {
		_, err := os.ReadFile(path)
		if unreadable := err != nil && !errors.Is(err, fs.ErrNotExist); unreadable && !env.Credentials.HasKeys() {
			return config.SharedConfig{}, err
		}
	}
	name := cmp.Or(env.SharedConfigProfile, config.DefaultSharedConfigProfile)
	profile, err := config.LoadSharedConfigProfile(ctx, name, func(o *config.LoadSharedConfigOptions) { *o = files })
	absent, isAbsent := errors.AsType[config.SharedConfigProfileNotExistError](err)
	switch {
	case isAbsent && absent.Profile == name && env.SharedConfigProfile == "":
		return config.SharedConfig{}, nil
	case isAbsent:
		return profile, fmt.Errorf("the profile %q is in neither the shared config file nor the credentials file", absent.Profile)
	case err != nil:
		return profile, fmt.Errorf("the profile %q: %w", name, err)
	}
	return profile, nil
}

// hasSource reports whether a profile says where its credentials come from.
func hasSource(p config.SharedConfig) bool {
	sso := cmp.Or(p.SSOSessionName, p.SSOStartURL, p.SSORegion, p.SSOAccountID, p.SSORoleName)
	other := cmp.Or(p.SourceProfileName, p.CredentialSource, p.CredentialProcess, p.WebIdentityTokenFile, p.LoginSession)
	return p.Credentials.HasKeys() || sso != "" || other != ""
}

// checkNoSourceIsSkipped refuses the half-configured sources that the SDK passes over, on
// its way to the machine's role.
func checkNoSourceIsSkipped(env config.EnvConfig, profile config.SharedConfig) error {
	if env.Credentials.HasKeys() {
		return nil
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		if os.Getenv(name) != "" {
			return errors.New("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
		}
	}
	if !hasSource(profile) && env.RoleARN != "" && env.WebIdentityTokenFilePath == "" {
		return errors.New("AWS_ROLE_ARN is set, but AWS_WEB_IDENTITY_TOKEN_FILE is not")
	}
	for p := &profile; p != nil; p = p.Source {
		if p.RoleARN != "" && !hasSource(*p) {
			return fmt.Errorf("the profile %q has role_arn, but neither source_profile nor credential_source", p.Profile)
		}
	}
	return nil
}

// retrieve returns the account's current keys.
func (a *account) retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := a.provider.Retrieve(ctx)
	if err == nil && keys.HasKeys() {
		return keys, nil
	}
	cause := "the keys are empty"
	if err != nil {
		cause = printable(redact(err.Error(), a.secrets...))
	}
	_, fromProcess := errors.AsType[*processcreds.ProviderError](err)
	switch {
	case fromProcess && strings.Contains(cause, "process output:"): // the SDK quotes the output, keys and all
		cause = "the output of credential_process is not the JSON that AWS documents"
	case aws.IsCredentialsProvider(a.provider, (*ec2rolecreds.Provider)(nil)):
		return keys, fmt.Errorf("there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile in AWS_PROFILE, or attach a role (%s)", cause)
	}
	return keys, fmt.Errorf("the AWS credentials: %s", cause)
}
