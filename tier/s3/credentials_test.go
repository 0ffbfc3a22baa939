package s3_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

// isolate leaves no source of credentials, and points every address that the AWS SDK knows
// at a server on loopback. It returns the directory that is $HOME.
func isolate(t *testing.T) (home string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home = t.TempDir()
	stray := serve(t, func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a stray request for %s", r.URL)
		w.WriteHeader(http.StatusForbidden)
	})
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(home, "credentials"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(home, "config"))
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for _, name := range []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_SSO", "AWS_ENDPOINT_URL_SSO_OIDC"} {
		t.Setenv(name, stray)
	}
	return home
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

// machine is a host that has an instance role, with stand-ins for STS, a container's
// agent and a bucket.
type machine struct {
	t         *testing.T
	home      string
	container string
	bucket    string
	signedBy  atomic.Value // the access key of the last request to the bucket
}

var credentialScope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, home: isolate(t)}
	const keys = `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"hidden","Token":"hidden","Expiration":"2999-01-01T00:00:00Z"}`
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
		if strings.HasSuffix(r.URL.Path, "/role") {
			_, _ = fmt.Fprintf(w, keys, "INSTANCE")
		} else {
			_, _ = io.WriteString(w, "role")
		}
	}))
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	m.container = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ok" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprintf(w, keys, "CONTAINER")
	})
	// STS gives keys named after the role and the caller.
	t.Setenv("AWS_ENDPOINT_URL_STS", serve(t, func(w http.ResponseWriter, r *http.Request) {
		role, caller := path.Base(r.FormValue("RoleArn")), r.FormValue("WebIdentityToken")
		if scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
			caller = scope[1]
		}
		if role == "denied" {
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not for hidden</Message></Error></ErrorResponse>")
			return
		}
		_, _ = fmt.Fprintf(w, "<%sResponse><%[1]sResult><Credentials><AccessKeyId>%s-for-%s</AccessKeyId><SecretAccessKey>hidden</SecretAccessKey>"+
			"<SessionToken>hidden</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
			r.FormValue("Action"), role, caller)
	}))
	m.bucket = serve(t, func(w http.ResponseWriter, r *http.Request) {
		scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
		m.signedBy.Store(scope[1])
		if scope[1] == "EXPIRED" {
			refuse(w, http.StatusBadRequest, "ExpiredToken", "")
		} else {
			refuse(w, http.StatusNotFound, "NoSuchKey", "")
		}
	})
	t.Setenv("AWS_ENDPOINT_URL_S3", m.bucket)
	m.write("token", "POD")
	return m
}

// expand fills in the names of the machine's files and servers.
func (m *machine) expand(text string) string {
	return strings.NewReplacer("~", filepath.ToSlash(m.home), "$CONTAINER", m.container, "$BUCKET", m.bucket).Replace(text)
}

func (m *machine) write(name, text string) {
	require.NoError(m.t, os.WriteFile(filepath.Join(m.home, name), []byte(m.expand(text)), 0o600))
}

func (m *machine) store() tier.Store {
	store, err := s3.New("s3://bucket", s3.Options{})
	require.NoError(m.t, err)
	return store
}

// get returns the access key that signed a Get, or the error that kept it from being sent.
func (m *machine) get(store tier.Store) (string, error) {
	m.signedBy.Store("")
	_, err := store.Get(m.t.Context(), "name", 0, 1)
	key := m.signedBy.Load().(string)
	if key != "" && errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return key, err
}

func keysOf(profile, id string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id=%s\naws_secret_access_key=hidden\n", profile, id)
}

func TestAConfiguredSourceWorksOrIsAnError(t *testing.T) {
	const role, web = "role_arn=arn:aws:iam::123456789012:role/", "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/web AWS_WEB_IDENTITY_TOKEN_FILE="
	for name, c := range map[string]struct {
		env, config, credentials string
		key, failure             string
	}{
		"nothing":                    {key: "INSTANCE"},
		"a profile with no source":   {env: "AWS_PROFILE=p", config: "[profile p]\nregion=there", key: "INSTANCE"},
		"a named profile":            {env: "AWS_PROFILE=p", credentials: keysOf("default", "D") + keysOf("p", "P"), key: "P"},
		"a role":                     {env: "AWS_PROFILE=p", config: "[profile p]\nsource_profile=b\n" + role + "r", credentials: keysOf("b", "B"), key: "r-for-B"},
		"a role beside its own keys": {credentials: keysOf("default", "B") + "source_profile=default\n" + role + "r", key: "r-for-B"},
		"a role for the instance":    {config: "[default]\ncredential_source=Ec2InstanceMetadata\n" + role + "r", key: "r-for-INSTANCE"},
		"a web identity":             {env: web + "~/token", key: "web-for-POD"},
		"a profile in a pod":         {env: web + "~/token AWS_PROFILE=p", credentials: keysOf("p", "P"), key: "P"},
		"a container":                {env: "AWS_CONTAINER_CREDENTIALS_FULL_URI=$CONTAINER/ok", key: "CONTAINER"},
		"a process":                  {config: "[default]\ncredential_process=cat ~/credentials", credentials: `{"Version":1,"AccessKeyId":"X","SecretAccessKey":"hidden"}`, key: "X"},

		"a mistyped profile":         {env: "AWS_PROFILE=prodd", credentials: keysOf("prod", "P"), failure: `"prodd"`},
		"a mistyped source profile":  {config: "[default]\nsource_profile=typo\n" + role + "r", failure: "typo"},
		"a mistyped role_arn":        {config: "[default]\nsource_profile=b\nrole_arm=x", credentials: keysOf("b", "B"), failure: "role_arn"},
		"a role with no source":      {config: "[default]\n" + role + "r", failure: "source_profile"},
		"a role that is denied":      {config: "[default]\nsource_profile=b\n" + role + "denied", credentials: keysOf("b", "B"), failure: "AccessDenied"},
		"a role that needs a code":   {config: "[default]\nsource_profile=b\nmfa_serial=m\n" + role + "r", credentials: keysOf("b", "B"), failure: "MFA"},
		"half a profile":             {credentials: "[default]\naws_secret_access_key=hidden", failure: "partial credentials"},
		"half the variables":         {env: "AWS_SECRET_ACCESS_KEY=hidden", failure: "only one of"},
		"half a web identity":        {env: web, failure: "AWS_WEB_IDENTITY_TOKEN_FILE"},
		"a missing token":            {env: web + "~/absent", failure: "absent"},
		"a file that cannot be read": {env: "AWS_SHARED_CREDENTIALS_FILE=~", failure: "the AWS configuration"},
		"a container that refuses":   {env: "AWS_CONTAINER_CREDENTIALS_FULL_URI=$CONTAINER/no", failure: "the AWS credentials"},
		"a process that fails":       {config: "[default]\ncredential_process=exit 3", failure: "credential_process"},
		"a process with bad output":  {config: "[default]\ncredential_process=echo hidden", failure: "credential_process"},
		"no SSO login": {
			config:  "[default]\nsso_start_url=$CONTAINER\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r",
			failure: "SSO",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if runtime.GOOS == "windows" && strings.Contains(c.config, "=cat ") {
				t.Skip("Windows has no cat")
			}
			m := newMachine(t)
			m.write("config", c.config)
			m.write("credentials", c.credentials)
			for setting := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, m.expand(value))
			}
			key, err := m.get(m.store())
			require.Equal(t, c.key, key, err)
			if c.failure == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, c.failure)
			require.NotErrorIs(t, err, fs.ErrNotExist)
			require.NotContains(t, err.Error(), "hidden")
		})
	}
}

func TestTheProfileIsFoundInTheHomeDirectory(t *testing.T) {
	m := newMachine(t)
	t.Setenv("AWS_CONFIG_FILE", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", "")
	t.Setenv("AWS_PROFILE", "p")
	_, err := m.get(m.store())
	require.ErrorContains(t, err, `the profile "p"`)

	require.NoError(t, os.Mkdir(filepath.Join(m.home, ".aws"), 0o700))
	m.write(".aws/config", "[profile p]\nsource_profile=b\nrole_arn=arn:aws:iam::123456789012:role/r")
	m.write(".aws/credentials", keysOf("b", "B"))
	key, err := m.get(m.store())
	require.NoError(t, err)
	require.Equal(t, "r-for-B", key)
}

func TestChangedFilesTakeEffectWithoutARestart(t *testing.T) {
	m := newMachine(t)
	t.Setenv("AWS_PROFILE", "p")
	store := m.store()
	_, err := m.get(store)
	require.ErrorContains(t, err, `the profile "p"`)

	m.write("credentials", keysOf("p", "EXPIRED"))
	_, err = m.get(store)
	require.ErrorContains(t, err, "ExpiredToken")

	m.write("credentials", keysOf("p", "RENEWED"))
	key, err := m.get(store)
	require.NoError(t, err)
	require.Equal(t, "RENEWED", key)
}

func TestAProfileGivesTheRegionAndTheEndpoint(t *testing.T) {
	m := newMachine(t)
	t.Setenv("AWS_ENDPOINT_URL", "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	for _, endpoint := range []string{"endpoint_url=$BUCKET", "services=own\n[services own]\ns3 =\n  endpoint_url = $BUCKET"} {
		m.write("config", keysOf("default", "P")+"region=there\n"+endpoint)
		var host string
		store, err := s3.New("s3://bucket", s3.Options{Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
			host = r.Host
			assert.Contains(t, r.Header.Get("Authorization"), "/there/s3/")
			w.WriteHeader(http.StatusNoContent)
		})})
		require.NoError(t, err)
		_, _ = store.Get(t.Context(), "name", 0, 1)
		require.Equal(t, m.bucket, "http://"+host)
	}
}
