package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/seglog/seglog/topic"
)

// A record in JSON is one object on one line:
//
//	{"partition":0,"offset":7,"time":"2025-03-31T07:30:00.000Z","key":"k","value":"v","headers":[{"key":"h","value":null}]}
//
// Bytes that are not UTF-8 go under key_base64 or value_base64, and a time past the
// year 9999 under time_ms.

// appendRecord writes the fields from the offset on, and closes the object.
func appendRecord(dst []byte, r *topic.Record) []byte {
	dst = strconv.AppendInt(append(dst, `"offset":`...), r.Offset, 10)
	switch t := r.Time.UTC(); {
	case t.IsZero():
		dst = append(dst, `,"time":null`...)
	case t.Year() > 9999:
		dst = strconv.AppendInt(append(dst, `,"time_ms":`...), t.UnixMilli(), 10)
	default:
		dst = append(t.AppendFormat(append(dst, `,"time":"`...), timeLayout), '"')
	}
	dst = appendField(appendField(dst, `,"key`, r.Key), `,"value`, r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(appendField(appendField(dst, `{"key`, []byte(h.Key)), `,"value`, h.Value), '}')
	}
	return append(dst, "]}"...)
}

// appendField writes a field whose name is still open.
func appendField(dst []byte, name string, value []byte) []byte {
	switch dst = append(dst, name...); {
	case value == nil:
		return append(dst, `":null`...)
	case !utf8.Valid(value):
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), value), '"')
	}
	dst = append(dst, `":"`...)
	plain := 0 // where the bytes start that need no escape and are not yet written
	for i := 0; i < len(value); {
		c := value[i]
		if c >= ' ' && c <= '~' && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(value[i:])
		dst = append(dst, value[plain:i]...)
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			dst = append(dst, '\\', `"\nrt`[short])
		} else {
			dst = appendJSONRune(dst, r)
		}
		i += size
		plain = i
	}
	return append(append(dst, value[plain:]...), '"')
}

// parseRecord reads a record, which points into line. partition is -1 if there is none.
//
// It is stricter than encoding/json, which would take the last of two fields, and
// replace what is not UTF-8.
func parseRecord(line []byte, local *time.Location) (r topic.Record, partition int, err error) {
	if !utf8.Valid(line) {
		return r, 0, errors.New("it is not UTF-8; convert the input, or put binary data under value_base64")
	} else if !json.Valid(line) {
		return r, 0, fmt.Errorf("it is not JSON (%w); write one whole object a line, as jq -c does", json.Unmarshal(line, new(json.RawMessage)))
	}
	partition = -1
	err = parsePair(line, &r.Key, &r.Value, func(name string, raw []byte) (err error) {
		switch null := string(raw) == "null"; {
		case name == "offset" || name == "topic":
		case name != "partition" && name != "time" && name != "time_ms" && name != "headers":
			err = errors.New("a record has only key, value, headers, time and partition; to store whole lines, leave out --json")
		case null:
		case name == "partition":
			partition, err = atLeast(0)(string(raw))
		case name == "headers":
			r.Headers, err = parseHeaders(raw)
		default:
			if r.Time, err = parseTime(name, raw, local); err == nil && r.Time.Before(time.Unix(0, 0)) {
				err = errors.New("no time before 1970 can be stored; write null for now")
			}
		}
		return err
	})
	return r, partition, err
}

// parsePair reads an object that has a key and a value, and gives its other fields to rest.
func parsePair(object []byte, key, value *[]byte, rest func(name string, raw []byte) error) error {
	if object = bytes.TrimSpace(object); object[0] != '{' {
		return errors.New(`it is not an object; write {"key": ..., "value": ...}, and split an array with jq -c '.[]'`)
	}
	seen := make([]string, 0, 8)
	for object = object[1:]; ; {
		var quoted, raw []byte
		if quoted, object = nextValue(object); quoted == nil {
			break
		}
		raw, object = nextValue(object)
		text, err := unquote(quoted)
		name := string(text)
		field := strings.TrimSuffix(strings.TrimSuffix(name, "_base64"), "_ms")
		switch {
		case err != nil:
		case slices.Contains(seen, field):
			err = fmt.Errorf("the object already has a %s", field)
		case name == "key" || name == "key_base64":
			*key, err = parseBytes(raw, name != field)
		case name == "value" || name == "value_base64":
			*value, err = parseBytes(raw, name != field)
		default:
			err = rest(name, raw)
		}
		if err != nil {
			return fmt.Errorf("field %.40q: %w", text, err)
		}
		seen = append(seen, field)
	}
	if !slices.Contains(seen, "value") {
		return errors.New(`it has no "value"; write null for none`)
	}
	return nil
}

// nextValue cuts the next name or value from inside a valid object or array. At
// the end of that it returns nil.
func nextValue(text []byte) (value, rest []byte) {
	text = bytes.TrimLeft(text, ",: \t\r\n")
	for i, depth := 0, 0; ; i++ {
		switch c := text[i]; {
		case c == '"':
			for i++; text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case c == '{' || c == '[':
			depth++
		case depth > 0 && (c == '}' || c == ']'):
			depth--
		case depth == 0 && strings.IndexByte(",:}]", c) >= 0:
			return bytes.TrimSpace(text[:i]), text[i:]
		}
	}
}

// parseBytes reads a string as its contents, null as nil, and any other value as its JSON text.
func parseBytes(raw []byte, isBase64 bool) (value []byte, err error) {
	switch {
	case string(raw) == "null":
		return nil, nil
	case raw[0] != '"' && isBase64:
		return nil, errors.New("it must be a string")
	case raw[0] != '"':
		return raw, nil
	}
	if value, err = unquote(raw); err != nil || !isBase64 {
		return value, err
	}
	return base64.StdEncoding.AppendDecode([]byte{}, value)
}

func unquote(quoted []byte) ([]byte, error) {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], nil
	}
	var text string
	if err := json.Unmarshal(quoted, &text); err != nil {
		return nil, err
	}
	const replacement = string(utf8.RuneError)
	if n := strings.Count(text, replacement); n > 0 && n > bytes.Count(quoted, []byte(replacement))+bytes.Count(bytes.ToLower(quoted), []byte(`\ufffd`)) {
		return nil, errors.New("it holds half of a UTF-16 surrogate pair, which is no character")
	}
	return []byte(text), nil
}

func parseHeaders(array []byte) (headers []topic.Header, err error) {
	if array[0] != '[' {
		return nil, errors.New(`write a list, as in [{"key": "name", "value": "text"}]`)
	}
	for object, rest := nextValue(array[1:]); object != nil; object, rest = nextValue(rest) {
		var key, value []byte
		err := parsePair(object, &key, &value, func(string, []byte) error { return errors.New("a header has only a key and a value") })
		if err != nil {
			return nil, err
		} else if key == nil {
			return nil, errors.New("a header needs a key")
		}
		headers = append(headers, topic.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

func parseTime(name string, raw []byte, local *time.Location) (time.Time, error) {
	if name == "time_ms" {
		ms, err := strconv.ParseInt(string(raw), 10, 64)
		if err != nil {
			return time.Time{}, errors.New("write whole milliseconds since 1970")
		}
		return time.UnixMilli(ms), nil
	} else if raw[0] != '"' {
		return time.Time{}, errors.New("a number could be seconds or milliseconds; write a date, or milliseconds under time_ms")
	}
	text, err := unquote(raw)
	if err != nil {
		return time.Time{}, err
	}
	return parseDate(string(text), local)
}
