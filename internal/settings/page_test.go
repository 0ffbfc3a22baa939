package settings_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/settings"
)

var rewritePage = flag.Bool("rewrite-page", false, "write the table in docs/settings.md again")

func TestThePageShowsTheTable(t *testing.T) {
	const path, command = "../../docs/settings.md", "go test ./internal/settings -run Page -rewrite-page"
	const begin, end = "<!-- Made by: " + command + " -->\n", "<!-- End of the table. -->\n"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, rest, _ := strings.Cut(string(page), begin)
	shown, after, found := strings.Cut(rest, end)
	require.True(t, found, "the page has lost its markers")

	table := "\n| setting | also named | default | values | effect |\n|---|---|---|---|---|\n"
	for i := range settings.Table {
		d := &settings.Table[i]
		var names []string
		for _, s := range d.Synonyms {
			names = append(names, "`"+s.Name+"`")
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", d.Name, strings.Join(names, ", "), shownDefault(d), d.Range(), d.Help)
	}
	table += "\n"
	if *rewritePage {
		require.NoError(t, os.WriteFile(path, []byte(before+begin+table+end+after), 0o666))
		return
	}
	require.Equal(t, table, shown, "docs/settings.md is stale; run: %s", command)
}

// shownDefault writes a default in the largest unit that divides it.
func shownDefault(d *settings.Definition) string {
	if d.Default == math.MaxInt64 {
		return "no limit"
	}
	for _, suffix := range []string{"GiB", "MiB", "KiB", "d", "h", "m", "s"} {
		if one, err := d.Unit.Parse("1" + suffix); err == nil && d.Default > 0 && d.Default%one == 0 {
			return fmt.Sprintf("`%d%s`", d.Default/one, suffix)
		}
	}
	return "`" + d.Format(d.Default) + "`"
}
