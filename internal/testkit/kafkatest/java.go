// Package kafkatest runs Apache Kafka itself for tests: a broker, its storage
// engine on a fake clock, its Java clients and its DumpLogSegments tool.
//
// It needs a JDK, and SEGLOG_KAFKA_JARS naming a directory of the jars in
// pom.xml. Without that variable, a test that uses it skips. The script .ci/kafka
// sets both up.
package kafkatest

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const jarsVariable = "SEGLOG_KAFKA_JARS"

// timeout bounds every wait for Kafka. It is long, as a JVM starts slowly on a busy machine.
const timeout = 3 * time.Minute

//go:embed java
var sources embed.FS

// Require skips the test unless Kafka is installed.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv(jarsVariable) == "" {
		t.Skipf("this test needs Apache Kafka's jars in $%s; run it with .ci/kafka", jarsVariable)
	}
}

// java returns the command for a class of Kafka's, or for a file in the java folder.
func java(t testing.TB, main string, args ...string) *exec.Cmd {
	t.Helper()
	Require(t)
	if source, err := sources.ReadFile("java/" + main); err == nil {
		main = filepath.Join(t.TempDir(), main)
		require.NoError(t, os.WriteFile(main, source, 0o600))
	}
	return exec.Command("java", append([]string{
		"-Xmx768m", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", classPath(), main,
	}, args...)...)
}

func classPath() string { return filepath.Join(os.Getenv(jarsVariable), "*") }

// RunTool runs the class of one of Kafka's tools, and returns what it printed.
func RunTool(t testing.TB, class, input string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	return run(java(t, class, args...), input)
}

// pipe talks to a program that answers each line of JSON with another.
type pipe struct {
	requests  *json.Encoder
	responses *json.Decoder
}

// startPipe starts the Java program main, which ends with the test.
func startPipe(t testing.TB, main string) pipe {
	t.Helper()
	cmd := java(t, main)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(input.Close(), cmd.Wait())) })
	return pipe{json.NewEncoder(input), json.NewDecoder(output)}
}

// run returns what a command printed.
func run(cmd *exec.Cmd, input string) (stdout, stderr string, err error) {
	var out, errs bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

// Await polls until check returns nil.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for err := check(); err != nil; err = check() {
		require.Truef(t, time.Now().Before(deadline), "still waiting for %s: %v", what, err)
		time.Sleep(20 * time.Millisecond)
	}
}
