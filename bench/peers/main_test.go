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

var victimOrder = flag.String("victim", "", "for the tests' own use: be the process that is killed")

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if *victimOrder != "" {
		return beVictim(*victimOrder)
	}
	if *storeDir == "" {
		if *storeDir, err = os.MkdirTemp("", "peers"); err != nil {
			return err
		}
		defer func() { err = os.RemoveAll(*storeDir) }()
	}
	m.Run()
	return nil
}

// order tells a victim what to write.
type order struct {
	// Log names the adapter that writes what TestReadBack expects. If it is empty, the
	// victim fills a segment for BenchmarkReopen.
	Log    string
	Batch  int
	Config config
}

// killAfter has a child process carry out the order, and kills it with its log open.
func killAfter(t testing.TB, o order) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	encoded, err := json.Marshal(o)
	require.NoError(t, err)
	child := exec.Command(self, "-victim", string(encoded))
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

func beVictim(encoded string) error {
	var o order
	if err := json.Unmarshal([]byte(encoded), &o); err != nil {
		return err
	}
	write := writeDistinct
	if o.Log == "" {
		write = fillSegment
	}
	log, err := write(o)
	if err != nil {
		return err
	}
	fmt.Println("written")
	_, err = io.Copy(io.Discard, os.Stdin) // ends only if the parent does
	return errors.Join(err, log.Close())
}
