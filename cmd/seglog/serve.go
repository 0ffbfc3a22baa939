package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/bridge/prom"
	"github.com/seglog/seglog/internal/properties"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
	"github.com/seglog/seglog/topic/admin"
)

// service runs a data directory by itself.
type service struct {
	*app
	listen, metrics string
	advertise       option[string]
	defaults        overrides
	syncInterval    option[time.Duration]
	maxPartitions   option[int]
	maxConnections  option[int]
	security        security
	opts            kafkaserver.Options
}

func serveCommand(a *app) *cobra.Command {
	s := &service{app: a}
	c := leaf("serve [FILE]", "Run the data directory for Kafka's clients, with retention and the admin socket", 0, 1, s.run)
	c.Long = c.Short + `.

FILE is like Kafka's server.properties, and has the defaults of every topic. The
directory is served until Ctrl-C or SIGTERM.`
	flags := c.Flags()
	flags.StringVar(&s.listen, "listen", "127.0.0.1:9092", "the `HOST:PORT` for Kafka's clients")
	s.advertise.add(c, "advertise", "HOST:PORT", parseAddress, "the address that clients are told to use, if it is another")
	flags.StringVar(&s.metrics, "metrics", "", "serve Prometheus metrics at this `HOST:PORT`, under /metrics")
	s.defaults.add(c, "config")
	s.syncInterval.add(c, "sync-interval", "DURATION", parseDuration, "acknowledge records before they are synced, which then happens this often; a power cut can lose them")
	flags.BoolVar(&s.opts.ReadOnly, "read-only", false, "change nothing and take no lock, so that it works beside a running service")
	flags.BoolVar(&s.opts.AutoCreateTopics, "auto-create-topics", false, "let a client create a topic by asking for it")
	s.maxPartitions.add(c, "max-partitions", "N", atLeast(1), "the most partitions that clients may bring the directory to (default 1000)")
	s.maxConnections.add(c, "max-connections", "N", atLeast(1), "the most connections at a time (default 1000)")
	s.security.addFlags(c)
	c.MarkFlagsMutuallyExclusive("read-only", "auto-create-topics")
	c.MarkFlagsMutuallyExclusive("read-only", "sync-interval")
	return c
}

func (s *service) run(ctx context.Context, args []string) error {
	opts, err := s.configure(args)
	if err != nil {
		return err
	}
	// Everything that can be refused comes before Open, which stores the settings.
	kafka, err := s.bind("--listen", s.listen, s.security.checkAddress)
	if err != nil {
		return err
	}
	defer kafka.Close()
	var metrics net.Listener
	if s.metrics != "" {
		if metrics, err = s.bind("--metrics", s.metrics, func(*net.TCPAddr) error { return nil }); err != nil {
			return err
		}
		defer metrics.Close()
	}
	need := creating
	if s.opts.ReadOnly {
		need = reading
	} else if err := s.checkRetention(ctx, opts.Defaults.Properties); err != nil {
		return err
	}
	if opts.Defaults.Tier, err = s.store(need); err != nil {
		return err
	}
	d, err := topic.Open(s.dir, opts)
	if err != nil {
		return err
	}
	err = errors.Join(s.serve(ctx, d, kafka, metrics), d.Close())
	if err == nil {
		s.note("stopped")
	}
	return err
}

func (s *service) configure(args []string) (opts topic.Options, err error) {
	switch {
	case s.dir == "":
		return opts, errNoDir
	case len(args) > 0 && s.defaults.file.given:
		return opts, errors.New("give either FILE or --config-file")
	case len(args) > 0:
		s.defaults.file = option[string]{value: args[0], given: true}
	}
	file, err := s.defaults.read()
	if err = cmp.Or(err, s.takeServerKeys(&file), s.security.apply(&s.opts)); err != nil {
		return opts, err
	}
	s.noteFile(file)
	s.opts.Logger = slog.New(slog.NewTextHandler(messageWriter{s.app}, nil))
	s.opts.Advertise, s.opts.MaxPartitions, s.opts.MaxConnections = s.advertise.value, s.maxPartitions.value, s.maxConnections.value
	return topic.Options{Partitions: file.Partitions, Partial: s.opts.ReadOnly, Defaults: partition.Options{
		Properties: file.Settings, SyncInterval: s.syncInterval.value, ReadOnly: s.opts.ReadOnly, Clock: s.now, Logger: s.opts.Logger,
		NoMappedWrites: true, NoMappedReads: true, // a page fault on a slow disk could stall every client
	}}, nil
}

// takeServerKeys applies the key of a server.properties that is about the server, and not its topics.
func (s *service) takeServerKeys(file *properties.File) error {
	const key = properties.AutoCreateKey
	file.Ignored = slices.DeleteFunc(file.Ignored, func(name string) bool { return name == key })
	switch value := file.AutoCreate; {
	case value == "":
	case strings.EqualFold(value, "true"):
		s.opts.AutoCreateTopics = true
	case !strings.EqualFold(value, "false"):
		return fmt.Errorf("%s is %q; write true or false", key, value)
	case s.opts.AutoCreateTopics:
		return fmt.Errorf("the file has %s=false, and the flag --auto-create-topics says otherwise; give only one", key)
	}
	return nil
}

func parseAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", errors.New("write a HOST:PORT that clients can connect to, such as logs.example.com:9092")
	}
	return text, nil
}

func (s *service) bind(flag, text string, check func(*net.TCPAddr) error) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", text)
	if err != nil || text == "" {
		return nil, fmt.Errorf("%s is %q; write HOST:PORT, such as 127.0.0.1:9092", flag, text)
	} else if err := check(address); err != nil {
		return nil, err
	}
	l, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return l, nil
}

// serve returns when ctx ends, or when one of its parts fails.
func (s *service) serve(ctx context.Context, d *topic.Dir, kafka, metrics net.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var parts sync.WaitGroup
	var metricsErr error
	if !s.opts.ReadOnly {
		parts.Go(func() {
			retention.Run(ctx, 0, func(err error) { s.opts.Logger.Error("retention failed", "error", err) }, d)
		})
		s.startAdmin(ctx, d, &parts)
	}
	if metrics != nil {
		s.note("metrics are at http://%s/metrics", metrics.Addr())
		parts.Go(func() {
			defer stop()
			metricsErr = serveMetrics(ctx, metrics, d)
		})
	}
	s.note("serving %s on %s", s.dir, kafka.Addr())
	err := kafkaserver.Serve(ctx, kafka, d, s.opts)
	stop()
	parts.Wait()
	return errors.Join(err, metricsErr)
}

// startAdmin returns once the socket answers or has failed, so that a script which waits for the
// server can run any command at once.
func (s *service) startAdmin(ctx context.Context, d *topic.Dir, parts *sync.WaitGroup) {
	ended := make(chan struct{})
	parts.Go(func() {
		defer close(ended)
		if err := admin.Serve(ctx, d); err != nil { // as on a file system that has no sockets
			s.opts.Logger.Warn("other commands cannot change the directory meanwhile", "error", err)
		}
	})
	for giveUp := time.After(5 * time.Second); probe(s.dir) != nil; {
		select {
		case <-ended:
			return
		case <-giveUp:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

func serveMetrics(ctx context.Context, l net.Listener, d *topic.Dir) error {
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(prom.Dir("main", d), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("--metrics: %w", err)
	}
	return nil
}

// messageWriter turns each line of a logger's into a message.
type messageWriter struct{ app *app }

func (w messageWriter) Write(line []byte) (int, error) {
	w.app.note("%s", strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
