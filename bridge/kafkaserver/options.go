package kafkaserver

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"net"
	"strconv"
)

// Options configure Serve. The zero value serves a listener on loopback, with no login.
type Options struct {
	// Advertise is the "host:port" that clients are told to connect to, as in advertised.listeners.
	// The default is the address that each connection came in on.
	Advertise string
	// TLS, if set, is used for every connection.
	TLS *tls.Config
	// Authenticate, if set, makes every client log in by SASL/PLAIN, and decides whether it may. It is
	// called concurrently. Every client that logs in has the same rights.
	Authenticate func(user, password string) bool
	// InsecureOffLoopback allows a listener that other machines can reach, without both TLS and
	// Authenticate. Whoever reaches it may then be able to read and delete everything.
	InsecureOffLoopback bool
	// ReadOnly refuses every change, which includes committing a group's offsets. It is implied if
	// the directory is read-only.
	ReadOnly bool
	// AutoCreateTopics is auto.create.topics.enable: a client that asks for a topic which does not
	// exist may create it.
	AutoCreateTopics bool

	// MaxRequestBytes is socket.request.max.bytes: a larger produce request closes its connection. The
	// default is 100 MiB. Other requests are limited to 1 MiB.
	MaxRequestBytes int
	// MaxMemoryBytes bounds the requests and responses in flight. At the limit new ones wait, and
	// clients that hold memory and have kept the server waiting for a second are disconnected. The
	// default is 256 MiB, or MaxRequestBytes if that is more.
	MaxMemoryBytes int
	// MaxConnections is max.connections. At the limit, a new connection replaces one that has yet to
	// make a request or log in, or else is closed. The default is 1,000.
	MaxConnections int
	// MaxProducers bounds the idempotent producers that are remembered, each counted once for every
	// partition that it writes. Near the limit, those that have been idle for 15 minutes are forgotten.
	// At it, a new one is told to try again. The default is 100,000.
	MaxProducers int
	// MaxGroups bounds the groups that have members, and those that have offsets in one partition.
	// The default is 1,000.
	MaxGroups int
	// MaxPartitions is how many partitions clients may bring the directory to. Each keeps some files
	// open. The default is 1,000.
	MaxPartitions int

	// Logger is told why a connection was closed, and of failures of the log. Nil is silent.
	Logger *slog.Logger
}

// check validates the options, and fills in the defaults.
func (o *Options) check(listening net.Addr) error {
	if min(o.MaxRequestBytes, o.MaxMemoryBytes, o.MaxConnections, o.MaxProducers, o.MaxGroups, o.MaxPartitions) < 0 {
		return fmt.Errorf("each limit must be 0, for the default, or more: %w", fs.ErrInvalid)
	}
	o.MaxMemoryBytes = cmp.Or(o.MaxMemoryBytes, max(256<<20, o.MaxRequestBytes))
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, min(100<<20, o.MaxMemoryBytes))
	o.MaxConnections, o.MaxProducers = cmp.Or(o.MaxConnections, 1000), cmp.Or(o.MaxProducers, 100_000)
	o.MaxGroups, o.MaxPartitions = cmp.Or(o.MaxGroups, 1000), cmp.Or(o.MaxPartitions, 1000)
	if o.MaxRequestBytes > o.MaxMemoryBytes {
		return fmt.Errorf("MaxRequestBytes is %d, which does not fit MaxMemoryBytes, %d: %w", o.MaxRequestBytes, o.MaxMemoryBytes, fs.ErrInvalid)
	}
	if o.TLS != nil && len(o.TLS.Certificates) == 0 && o.TLS.GetCertificate == nil && o.TLS.GetConfigForClient == nil {
		return fmt.Errorf("the TLS configuration has no certificate: %w", fs.ErrInvalid)
	}
	secure := o.TLS != nil && o.Authenticate != nil
	if !isLocal(listening) && !secure && !o.InsecureOffLoopback {
		return fmt.Errorf("%s is not a loopback address, so it needs both TLS and Authenticate, or else InsecureOffLoopback: %w", listening, fs.ErrPermission)
	}
	if _, _, err := splitAddress(cmp.Or(o.Advertise, listening.String())); err != nil && (o.Advertise != "" || listening.Network() != "tcp") {
		return fmt.Errorf("set Advertise to the host:port that clients connect to: %w", err)
	}
	return nil
}

func isLocal(address net.Addr) bool {
	tcp, isTCP := address.(*net.TCPAddr)
	return isTCP && tcp.IP.IsLoopback() || address.Network() == "unix"
}

func splitAddress(address string) (host string, port int32, err error) {
	host, digits, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(digits, 10, 32)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() || number == 0 || number > math.MaxUint16 {
		return "", 0, fmt.Errorf("a client cannot connect to %q: %w", address, fs.ErrInvalid)
	}
	return host, int32(number), nil
}
