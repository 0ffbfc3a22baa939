package main

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/bridge/kafkaserver"
)

// servePasswordVariable is not passwordVariable, so that a password for a broker never lets anyone in here.
const servePasswordVariable = "SEGLOG_SERVE_PASSWORD"

// security holds the flags of serve that say who may connect.
type security struct {
	certFile, keyFile, user option[string]
	insecure                bool
}

func (s *security) addFlags(c *cobra.Command) {
	s.certFile.add(c, "tls-cert", "FILE", notEmpty, "use TLS, with the certificate in this PEM file")
	s.keyFile.add(c, "tls-key", "FILE", notEmpty, "the PEM file with its key, if that is another")
	s.user.add(c, "sasl-user", "NAME", notEmpty, "have clients log in under this name, by SASL/PLAIN; the password comes from "+servePasswordVariable)
	c.Flags().BoolVar(&s.insecure, "insecure-off-loopback", false, "listen beyond loopback without both TLS and SASL")
}

// notEmpty keeps an unset variable from turning a protection off.
func notEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty; give it a value, or leave it out")
	}
	return text, nil
}

// checkAddress comes before the server's own check, so as to name the flags, and to bind nothing.
func (s *security) checkAddress(address *net.TCPAddr) error {
	if address.IP.IsLoopback() || s.insecure || s.certFile.given && s.user.given {
		return nil
	}
	return fmt.Errorf("other machines could reach %s, so it needs --tls-cert and --sasl-user, or else --insecure-off-loopback", address)
}

func (s *security) apply(opts *kafkaserver.Options) error {
	opts.InsecureOffLoopback = s.insecure
	if s.keyFile.given && !s.certFile.given {
		return errors.New("--tls-key needs --tls-cert")
	} else if s.certFile.given {
		certificate, err := tls.LoadX509KeyPair(s.certFile.value, cmp.Or(s.keyFile.value, s.certFile.value))
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		opts.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	if !s.user.given {
		return nil
	}
	password := os.Getenv(servePasswordVariable)
	if password == "" {
		return fmt.Errorf("--sasl-user needs the password in %s", servePasswordVariable)
	}
	digest := func(user, password string) []byte { // so that the time of a comparison shows not even a length
		sum := sha256.Sum256([]byte(user + "\x00" + password))
		return sum[:]
	}
	want := digest(s.user.value, password)
	opts.Authenticate = func(user, password string) bool { return subtle.ConstantTimeCompare(digest(user, password), want) == 1 }
	return nil
}
