// Package weed runs SeaweedFS on loopback, as a real S3 server for tests and benchmarks.
package weed

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/loopback"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
)

const bucket, region = "seglog", "us-east-1"

// Server is a SeaweedFS process, which is stopped when the test ends.
type Server struct {
	// Options connect package s3 to the server.
	Options s3.Options

	tb          testing.TB
	dir         string
	args        []string
	key, secret string
	process     *exec.Cmd
}

// Start starts the program that $SEGLOG_WEED names, or skips the test.
func Start(tb testing.TB) *Server {
	program := os.Getenv("SEGLOG_WEED")
	if program == "" {
		tb.Skip("this needs SeaweedFS, which the test starts and stops: run .ci/tier, or install it with " +
			"`micromamba create -y -p DIR -c conda-forge seaweedfs` and set SEGLOG_WEED=DIR/bin/weed")
	}
	s := &Server{tb: tb, dir: tb.TempDir(), key: rand.Text(), secret: rand.Text()}
	s.args = []string{
		program, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=" + s.dir, "-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0",
		"-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=32",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	for _, flag := range []string{"master.port", "volume.port", "filer.port", "s3.port"} {
		port := loopback.Reserve(tb).Port
		s.args = append(s.args, fmt.Sprintf("-%s=%d", flag, port), fmt.Sprintf("-%s.grpc=%d", flag, loopback.Reserve(tb).Port))
		s.Options.Endpoint = fmt.Sprintf("http://127.0.0.1:%d", port) // s3.port comes last, so its value stays
	}
	s.Options.Region, s.Options.PathStyle, s.Options.Credentials = region, true, s3.Static(s.key, s.secret, "")
	tb.Cleanup(s.Stop)
	s.Restart()
	return s
}

// Restart starts a stopped server on the same data, and returns once it serves.
func (s *Server) Restart() {
	output, err := os.Create(filepath.Join(s.dir, "output"))
	require.NoError(s.tb, err)
	defer output.Close()
	process := exec.Command(s.args[0], s.args[1:]...)
	process.Env = []string{"HOME=" + s.dir, "AWS_ACCESS_KEY_ID=" + s.key, "AWS_SECRET_ACCESS_KEY=" + s.secret}
	process.Dir, process.Stdout, process.Stderr = s.dir, output, output
	require.NoError(s.tb, process.Start())
	s.process = process

	ctx, client := s.tb.Context(), s.Client()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		_ = client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{}) // fails after a restart, as the bucket exists
		if _, err = client.PutObject(ctx, bucket, "ready", strings.NewReader("x"), 1, minio.PutObjectOptions{}); err == nil {
			return
		}
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(output.Name())
			s.tb.Fatalf("SeaweedFS did not start: %v\n%s", err, text[max(0, len(text)-4000):])
		}
	}
}

// Stop kills the server, unless it is stopped.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may have died
		_ = s.process.Wait()         // the error only reports the kill
		s.process = nil
	}
}

// Client returns a client that bypasses package s3.
func (s *Server) Client() *minio.Client {
	client, err := minio.New(strings.TrimPrefix(s.Options.Endpoint, "http://"),
		&minio.Options{Creds: credentials.NewStaticV4(s.key, s.secret, ""), Region: region, MaxRetries: 1})
	require.NoError(s.tb, err)
	return client
}

// NewStore returns an empty store.
func (s *Server) NewStore(tb testing.TB) tier.Store {
	store, err := s3.New("s3://"+bucket+"/"+rand.Text(), s.Options)
	require.NoError(tb, err)
	return store
}
