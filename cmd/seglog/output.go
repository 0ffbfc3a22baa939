package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/seglog/seglog/internal/command/operations"
)

const clearLine = "\r\x1b[K"

// note writes a message to standard error, with control characters escaped.
func (a *app) note(format string, args ...any) {
	a.messagesMu.Lock()
	defer a.messagesMu.Unlock()
	var text []byte
	if a.terminal.messages {
		text = append(text, clearLine...)
	}
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		text = append(appendEscaped(text, []byte(line)), '\n')
	}
	_, _ = a.messages.Write(text) // a failure to write to standard error cannot be reported
}

// noteHandler prints each slog message, with its error, path or archive, through app.note.
type noteHandler struct {
	slog.Handler
	app *app
}

func (noteHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h noteHandler) Handle(_ context.Context, r slog.Record) error {
	h.app.note("%s", operations.Describe(r))
	return nil
}

// progress keeps a status line on a terminal until stop is called. The line first
// appears after 250 ms, so quick work shows none.
func (a *app) progress(status func() string) (stop func()) {
	if !a.terminal.messages {
		return func() {}
	}
	began, ticker, quit, done := time.Now(), time.NewTicker(250*time.Millisecond), make(chan struct{}), make(chan struct{})
	draw := func(line string) {
		a.messagesMu.Lock()
		defer a.messagesMu.Unlock()
		_, _ = fmt.Fprint(a.messages, clearLine, escaped(line))
	}
	go func() {
		defer close(done)
		for {
			select {
			case <-ticker.C:
				draw(fmt.Sprintf("%s (%s)", status(), formatDuration(time.Since(began))))
			case <-quit:
				draw("")
				return
			}
		}
	}()
	return func() { close(quit); <-done }
}

// show writes rows as a table, under a header of tab-separated names, or as a JSON array.
func show[T any](a *app, rows []T, header string, cells func(T) []string) {
	if a.json {
		showJSON(a, append([]T{}, rows...))
		return
	}
	if len(rows) == 0 {
		return
	}
	table := tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, header)
	for _, row := range rows {
		line := cells(row)
		for i := range line {
			line[i] = escaped(line[i])
		}
		_, _ = fmt.Fprintln(table, strings.TrimRight(strings.Join(line, "\t"), "\t"))
	}
	_ = table.Flush()
}

// showJSON writes v as one line of JSON, with terminal control characters escaped.
func showJSON[T any](a *app, v T) {
	text, _ := json.Marshal(v) // no type here can fail
	var line []byte
	for _, r := range string(text) {
		line = appendJSONRune(line, r)
	}
	_, _ = a.out.Write(append(line, '\n'))
}

// nullable is a string that marshals as null when empty, so that its field is always present.
type nullable string

func (n nullable) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(n))
}

func (a *app) printf(format string, args ...any) { _, _ = fmt.Fprintf(a.out, format, args...) }

// isTerminalControl reports whether a character can move the cursor or reorder the text.
func isTerminalControl(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

func appendJSONRune(dst []byte, r rune) []byte {
	if isTerminalControl(r) {
		return fmt.Appendf(dst, `\u%04x`, r)
	}
	return utf8.AppendRune(dst, r)
}

// appendEscaped appends text, with Go escapes for control characters and for bytes that are not UTF-8.
func appendEscaped(dst, text []byte) []byte {
	for len(text) > 0 {
		if c := text[0]; c >= ' ' && c <= '~' {
			dst, text = append(dst, c), text[1:]
			continue
		}
		r, size := utf8.DecodeRune(text)
		if isTerminalControl(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(string(text[:size]))
			dst = append(dst, quoted[1:len(quoted)-1]...)
		} else {
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

func escaped(text string) string { return string(appendEscaped(nil, []byte(text))) }

func number[T int | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// withCommas writes a number that is not negative with commas between the thousands.
func withCommas(n int64) string {
	if n < 1000 {
		return number(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

// counted writes "1 record" or "2,000 records".
func counted[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return withCommas(int64(n)) + " " + noun
}

func formatBytes(n int64) string { return scaled(n, 1024, "iB") }

func scaled(n int64, step float64, suffix string) string {
	size, prefix := float64(n), -1
	for ; size >= step; size /= step {
		prefix++
	}
	if prefix < 0 {
		return number(n) + " B"
	}
	return fmt.Sprintf("%.1f %c%s", size, "KMGTPE"[prefix], suffix)
}

// formatDuration keeps the two largest units.
func formatDuration(d time.Duration) string {
	s := int64(max(d, 0) / time.Second)
	switch {
	case s >= 86400:
		return fmt.Sprintf("%dd%dh", s/86400, s%86400/3600)
	case s >= 3600:
		return fmt.Sprintf("%dh%dm", s/3600, s%3600/60)
	case s >= 60:
		return fmt.Sprintf("%dm%ds", s/60, s%60)
	}
	return fmt.Sprintf("%ds", s)
}

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// formatTime returns the empty string for the zero time.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(timeLayout)
}
