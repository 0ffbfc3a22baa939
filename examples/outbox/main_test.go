package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

const asService = "SEGLOG_TEST_AS_SERVICE"

func TestMain(m *testing.M) {
	if os.Getenv(asService) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestTheRelayResumesAfterAKill(t *testing.T) {
	delivered := make(chan string, 10)
	var calls atomic.Int64
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		delivered <- r.Header.Get("Idempotency-Key") + " " + string(body)
		if calls.Add(1) == 2 {
			<-r.Context().Done() // the service dies waiting for this answer
		}
	}))
	t.Cleanup(webhook.Close)

	dir := t.TempDir()
	start := func() (url string, kill func()) {
		service := exec.CommandContext(t.Context(), os.Args[0], "-dir", dir, "-listen", "127.0.0.1:0", "-webhook", webhook.URL)
		service.Env, service.Stderr = append(os.Environ(), asService+"=1"), os.Stderr
		out, err := service.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, service.Start())
		_, err = fmt.Fscanf(out, "listening on %s", &url)
		require.NoError(t, err)
		return url, func() {
			require.NoError(t, service.Process.Kill())
			require.Error(t, service.Wait())
		}
	}

	url, kill := start()
	for _, order := range []string{"tea", "coffee", "cake"} {
		response, err := http.Post(url+"/orders/alice", "text/plain", strings.NewReader(order))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusCreated, response.StatusCode)
	}
	require.Equal(t, []string{"0-0 tea", "0-1 coffee"}, []string{<-delivered, <-delivered})
	kill()

	_, kill = start()
	defer kill()
	require.Equal(t, []string{"0-1 coffee", "0-2 cake"}, []string{<-delivered, <-delivered})
}
