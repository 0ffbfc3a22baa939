package peers

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

var childFlag = flag.String("child", "", "for the tests' own use: run as the child process that is killed")

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if *childFlag != "" {
		return runChild(*childFlag)
	}
	if *storeDir == "" {
		*storeDir, err = os.MkdirTemp("", "peers")
		if err != nil {
			return err
		}
		defer func() { err = os.RemoveAll(*storeDir) }()
	}
	m.Run()
	return nil
}

// childTask tells a child process what to write.
type childTask struct {
	// Log names the adapter that writes what TestReadBack expects. If it is empty, the
	// child fills a segment for BenchmarkReopen.
	Log    string
	Batch  int
	Config config
}

// killAfter has a child process run the task, and kills it with its log open.
func killAfter(t testing.TB, task childTask) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	encoded, err := json.Marshal(task)
	require.NoError(t, err)
	child := exec.Command(self, "-child", string(encoded))
	child.Stderr = os.Stderr
	_, err = child.StdinPipe()
	require.NoError(t, err)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, errors.Join(err, child.Process.Kill()))
	require.Error(t, child.Wait())
}

func runChild(encoded string) error {
	var task childTask
	if err := json.Unmarshal([]byte(encoded), &task); err != nil {
		return err
	}
	write := writeDistinct
	if task.Log == "" {
		write = fillSegment
	}
	log, err := write(task)
	if err != nil {
		return err
	}
	fmt.Println("written")
	_, err = io.Copy(io.Discard, os.Stdin) // ends only if the parent does
	return errors.Join(err, log.Close())
}
