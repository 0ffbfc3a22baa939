// Package properties reads a file like Kafka's server.properties. The format is Java's,
// but a line that Java would silently read as something other than intended is an error.
package properties

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/seglog/seglog/internal/settings"
)

// File is what a properties file means to seglog.
type File struct {
	// Settings has the names and the values as they were written, apart from those in Adjusted.
	Settings map[string]string
	// Partitions is num.partitions, or 0.
	Partitions int
	// Ignored is the keys that do not apply, in the order of the file.
	Ignored []string
	// Adjusted has a message for each value that a broker accepts, and that had to be
	// replaced with the nearest one that seglog does.
	Adjusted []string
	// AutoCreate is the last value of AutoCreateKey. Only a server has a use for it, so the key is in Ignored.
	AutoCreate string
}

// AutoCreateKey says whether a Kafka client may create a topic by asking for it.
const AutoCreateKey = "auto.create.topics.enable"

const partitionsKey = "num.partitions"

var (
	lineEnd    = regexp.MustCompile(`\r\n|\r|\n`)
	keyValue   = regexp.MustCompile(`^((?:[^\\=:\s\pZ]|\\.)*)[\s\pZ]*[=:]?(.*)$`)
	assignment = regexp.MustCompile(`([a-z.]{1,60}) *=`)
	escape     = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\.`)
)

// Parse reads a file whole, and reports every fault in it with its line. flags holds
// any settings given on the command line. One that disagrees with the file is a fault.
func Parse(data []byte, flags []settings.Property) (File, error) {
	text, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	switch {
	case err != nil:
		return File{}, err
	case bytes.IndexByte(text, 0) >= 0:
		return File{}, errors.New("it holds zero bytes, so it is binary, UTF-32, or UTF-16 with no byte-order mark; save it as UTF-8")
	}
	file := File{Settings: map[string]string{}}
	var applying []settings.Property
	for _, p := range split(string(text)) {
		var fault error
		switch {
		case p.Name == partitionsKey:
			fault = file.setPartitions(p)
		case applies(p.Name):
			applying = append(applying, p)
		default:
			fault = checkIgnored(p)
			if p.Name == AutoCreateKey {
				file.AutoCreate = p.Value
			}
			if !slices.Contains(file.Ignored, p.Name) {
				file.Ignored = append(file.Ignored, p.Name)
			}
		}
		if fault != nil {
			err = errors.Join(err, &settings.Error{Name: p.Origin, Value: p.Value, Reason: fault.Error()})
		}
	}
	applying = file.adjust(applying, flags)
	for _, p := range applying {
		file.Settings[p.Name] = p.Value
	}
	_, faults := settings.Parse(slices.Concat(flags, applying))
	return file, errors.Join(err, faults)
}

// applies reports whether name is a key that seglog uses.
func applies(name string) bool {
	_, _, err := settings.Lookup(name)
	return err == nil || name == partitionsKey
}

func (f *File) setPartitions(p settings.Property) error {
	n, err := strconv.Atoi(p.Value)
	if n > settings.MaxPartitions && n <= math.MaxInt32 {
		n = settings.MaxPartitions
		f.replace(p, strconv.Itoa(n), "no topic can have more")
	}
	switch {
	case err != nil || n < 1:
		return errors.New("write a whole number, 1 or more")
	case f.Partitions != 0 && f.Partitions != n:
		return fmt.Errorf("an earlier line says %d; give only one", f.Partitions)
	}
	f.Partitions = n
	return nil
}

// checkIgnored refuses a line that was likely meant to set something.
func checkIgnored(p settings.Property) error {
	if strings.HasPrefix(p.Name, ";") || strings.HasPrefix(p.Name, "//") {
		return nil // a comment in another format
	}
	bare := strings.TrimFunc(strings.ToLower(p.Name), func(r rune) bool { return !unicode.IsLetter(r) })
	if meant := strings.NewReplacer("_", ".", "-", ".").Replace(strings.TrimPrefix(bare, "kafka_")); applies(meant) {
		return fmt.Errorf("there is no such setting; write %s, or start the line with # to leave it out", meant)
	}
	for _, parts := range assignment.FindAllStringSubmatch(p.Value, -1) {
		for name := parts[1]; name != ""; name = name[1:] { // after a continued line, the name has the end of a path before it
			if applies(name) {
				return fmt.Errorf(`%s is part of this value, and sets nothing; start a line with it, with no \ at the end of the line above`, name)
			}
		}
	}
	return nil
}

// split returns the keys and values, each with its line as its Origin.
func split(content string) (list []settings.Property) {
	lines := lineEnd.Split(content, -1)
	for i := 0; i < len(lines); i++ {
		first, line := i+1, trimLeft(lines[i])
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		for continues(line) {
			line = line[:len(line)-1]
			if i+1 < len(lines) {
				i++
				line += trimLeft(lines[i])
			}
		}
		parts := keyValue.FindStringSubmatch(line)
		name := unescape(parts[1])
		list = append(list, settings.Property{
			Name: name, Value: strings.TrimSpace(unescape(parts[2])), Origin: fmt.Sprintf("(line %d) %s", first, name),
		})
	}
	return list
}

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

// trimLeft drops leading space, and the byte-order mark that concatenating two files leaves.
func trimLeft(line string) string {
	return strings.TrimLeftFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

func unescape(s string) string {
	return escape.ReplaceAllStringFunc(s, func(e string) string {
		if r, _, _, err := strconv.UnquoteChar(e, 0); err == nil && strings.ContainsRune("utnrf", rune(e[1])) {
			return string(r)
		}
		return e[1:]
	})
}
