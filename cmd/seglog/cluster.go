package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// passwordVariable keeps the password out of the arguments, which any user can list.
const passwordVariable = "SEGLOG_SASL_PASSWORD"

// cluster holds the flags that say how to connect to Kafka.
type cluster struct {
	servers                   []string
	compression               string
	tls                       bool
	caFile, certFile, keyFile string
	mechanism, user           string
}

var compressions = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func (k *cluster) addFlags(c *cobra.Command) {
	flags := c.Flags()
	flags.StringArrayVar(&k.servers, "bootstrap-server", nil, "`HOST:PORT` of a broker, or of several with commas between")
	flags.StringVar(&k.compression, "compression", "snappy", "the `CODEC`: none, gzip, snappy, lz4 or zstd")
	flags.BoolVar(&k.tls, "tls", false, "use TLS; the other --tls flags imply it")
	flags.StringVar(&k.caFile, "tls-ca", "", "trust the certificates in this PEM `FILE`, in place of the system's")
	flags.StringVar(&k.certFile, "tls-cert", "", "present the certificate in this PEM `FILE`")
	flags.StringVar(&k.keyFile, "tls-key", "", "the PEM `FILE` with its key, if that is another")
	flags.StringVar(&k.mechanism, "sasl-mechanism", "", "the `MECHANISM`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	flags.StringVar(&k.user, "sasl-user", "", "the `NAME` to log in with; the password comes from "+passwordVariable)
	c.MarkFlagsRequiredTogether("sasl-mechanism", "sasl-user")
}

// connect checks the flags, and returns a client that has made no request yet.
func (k *cluster) connect() (*kgo.Client, error) {
	if len(k.servers) == 0 {
		return nil, errors.New("name the cluster with --bootstrap-server HOST:PORT")
	}
	// The error does not quote the address, because a URL can hold a password.
	servers := strings.Split(strings.Join(k.servers, ","), ",")
	for i, server := range servers {
		servers[i] = strings.TrimSpace(server)
		if servers[i] == "" || strings.ContainsAny(server, "/@?=") {
			return nil, errors.New("--bootstrap-server has a URL, a login or an empty address; write HOST:PORT, and log in with --sasl-user")
		}
	}
	codec, ok := compressions[strings.ToLower(k.compression)]
	if !ok {
		return nil, fmt.Errorf("--compression is %q; write none, gzip, snappy, lz4 or zstd", k.compression)
	}
	opts := []kgo.Opt{kgo.SeedBrokers(servers...), kgo.ClientID("seglog"), kgo.ProducerBatchCompression(codec)}
	useTLS := k.tls || k.caFile != "" || k.certFile != "" || k.keyFile != ""
	if useTLS {
		config, err := k.tlsConfig()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if k.mechanism != "" || k.user != "" {
		mechanism, err := k.login()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return kgo.NewClient(opts...)
}

func (k *cluster) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if k.caFile != "" {
		text, err := os.ReadFile(k.caFile)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if ok := config.RootCAs.AppendCertsFromPEM(text); !ok {
			return nil, fmt.Errorf("--tls-ca: %s holds no certificate in PEM; convert a Java trust store with keytool -exportcert -rfc", k.caFile)
		}
	}
	if k.certFile == "" && k.keyFile != "" {
		return nil, errors.New("--tls-key needs --tls-cert")
	} else if k.certFile != "" {
		certificate, err := tls.LoadX509KeyPair(k.certFile, cmp.Or(k.keyFile, k.certFile))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (k *cluster) login() (sasl.Mechanism, error) {
	password := os.Getenv(passwordVariable)
	if password == "" || k.user == "" {
		return nil, fmt.Errorf("SASL needs a name in --sasl-user, and the password in %s", passwordVariable)
	}
	switch strings.ToUpper(k.mechanism) {
	case "PLAIN":
		return plain.Auth{User: k.user, Pass: password}.AsMechanism(), nil
	case "SCRAM-SHA-256":
		return scram.Auth{User: k.user, Pass: password}.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return scram.Auth{User: k.user, Pass: password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("--sasl-mechanism is %q; write PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", k.mechanism)
}
