package kafkaserver

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// loginState is how far a connection has got with SASL.
type loginState int

const (
	awaitingHandshake loginState = iota
	awaitingToken
	awaitingBareToken // after version 0 of the handshake, the token comes with no header
	loggedIn
)

const mechanism = "PLAIN"

func (s loginState) allows(key kmsg.Key) bool {
	return s == loggedIn || key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

func (r *request) saslHandshake(in *kmsg.SASLHandshakeRequest, out *kmsg.SASLHandshakeResponse) {
	out.SupportedMechanisms = []string{}
	if r.opts.Authenticate != nil {
		out.SupportedMechanisms = []string{mechanism}
	}
	switch {
	case r.login != awaitingHandshake:
		out.ErrorCode = kerr.IllegalSaslState.Code
	case in.Mechanism != mechanism:
		out.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		r.closeAfter = fmt.Errorf("it asked for the SASL mechanism %.40q, and there is only %s", in.Mechanism, mechanism)
	case in.Version == 0:
		r.login = awaitingBareToken
	default:
		r.login = awaitingToken
	}
}

func (r *request) saslAuthenticate(in *kmsg.SASLAuthenticateRequest, out *kmsg.SASLAuthenticateResponse) {
	out.SASLAuthBytes = []byte{}
	if r.login != awaitingToken {
		out.ErrorCode = kerr.IllegalSaslState.Code
	} else if r.closeAfter = r.logIn(in.SASLAuthBytes); r.closeAfter != nil {
		out.ErrorCode, out.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: Invalid username or password")
	}
}

// acceptBareToken writes its own answer, which is empty and has no header.
func (r *request) acceptBareToken(token []byte) kmsg.Response {
	if r.closeAfter = r.logIn(token); r.closeAfter == nil {
		r.closeAfter = r.write(make([]byte, 4))
	}
	return nil
}

// logIn checks a token of RFC 4616: the identity to act as, if any, the user and the password.
func (c *conn) logIn(token []byte) error {
	parts := strings.SplitN(string(token), "\x00", 4)
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] {
		return errors.New("its SASL token is malformed, or names two users")
	}
	if user, password := parts[1], parts[2]; user == "" || password == "" || !c.opts.Authenticate(user, password) {
		return fmt.Errorf("its login as %.100q was refused", user)
	}
	c.login = loggedIn
	c.established.Store(true)
	return nil
}
