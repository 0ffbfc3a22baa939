package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuickstart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), nil, &out))
	require.Contains(t, out.String(), "all 50000 records match")
	require.Contains(t, out.String(), `offset 25000: "order 25000: 4 items\n"`)
	require.Regexp(t, `dropped [2-9] segments`, out.String())

	path := filepath.Join(t.TempDir(), "lines")
	require.NoError(t, os.WriteFile(path, []byte("crlf\r\n\n\xff\x00"+strings.Repeat("long", 1<<18)+"\nno newline"), 0o600))
	require.NoError(t, run(t.Context(), []string{path}, &out))
	require.Contains(t, out.String(), "all 4 records match")
	require.ErrorIs(t, run(t.Context(), []string{path + "-absent"}, &out), os.ErrNotExist)
}

// TestReadmeProgram runs the README's program in another module, which depends on
// this one as the README says.
func TestReadmeProgram(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil && runtime.GOOS == "windows" {
		t.Skip("there is no go command for Windows to build the program with, as under wine")
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	body := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]

	const module = "github.com/seglog/seglog"
	dir := t.TempDir()
	program := fmt.Sprintf("package main\nimport (\"context\"; \"fmt\"; \"log\"; %q)\nfunc main() {\n%s}\n", module+"/partition", body)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	goCommand := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		cmd.Env = append(os.Environ(), "GOPROXY=off", "GOFLAGS=-mod=mod", "GOWORK=off") // the modules are all in the cache
		out, err := cmd.Output()
		require.NoError(t, err, "go %v", args)
		return string(out)
	}
	goCommand("mod", "init", "example.test/user")
	goCommand("mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+root)
	require.Equal(t, "0 order-1 paid\n", goCommand("run", "."))
	require.Equal(t, "0 order-1 paid\n1 order-1 paid\n", goCommand("run", "."))

	linked := map[string]bool{}
	for path := range strings.FieldsSeq(goCommand("list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".", module+"/topic")) {
		linked[path] = true
	}
	require.Equal(t, map[string]bool{
		"example.test/user": true, module: true, "golang.org/x/sys": true, "github.com/cespare/xxhash/v2": true,
		"github.com/klauspost/compress": true, "github.com/pierrec/lz4/v4": true, "golang.org/x/text": true,
	}, linked)
}
