package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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

// appendField appends name and value. name lacks its closing quote, as in `,"key`, so
// that _base64 can be added for a value that is not UTF-8.
func appendField(dst []byte, name string, value []byte) []byte {
	dst = append(dst, name...)
	switch {
	case value == nil:
		return append(dst, `":null`...)
	case !utf8.Valid(value):
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), value), '"')
	}
	dst = append(dst, `":"`...)
	plain := 0 // where the bytes start that need no escape and are not yet written
	for i := 0; i < len(value); {
		c := value[i]
		needsNoEscape := c >= ' ' && c <= '~' && c != '"' && c != '\\'
		if needsNoEscape {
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

// parseRecord reads a record from a line of JSON. partition is -1 if the line names none.
//
// It does not unmarshal into a struct, which would silently take the last of two equal
// names, match names in any letter case, and replace bytes that are not UTF-8.
func parseRecord(line []byte, local *time.Location) (r topic.Record, partition int, err error) {
	if !utf8.Valid(line) {
		return r, 0, errors.New("it is not UTF-8; convert the input, or put binary data under value_base64")
	}
	partition = -1
	r.Key, r.Value, err = parseKeyValue(line, func(name string, raw []byte) (err error) {
		switch {
		case !slices.Contains([]string{"offset", "topic", "partition", "time", "time_ms", "headers"}, name):
			err = errors.New("a record has only key, value, headers, time and partition; to store whole lines, leave out --json")
		case string(raw) == "null", name == "offset", name == "topic":
		case name == "partition":
			partition, err = atLeast(0)(digitsOf(raw))
		case name == "headers":
			r.Headers, err = parseHeaders(raw)
		default:
			r.Time, err = parseTime(name, raw, local)
			if err == nil && r.Time.Before(time.Unix(0, 0)) {
				err = errors.New("no time before 1970 can be stored; write null for now")
			}
		}
		return err
	})
	return r, partition, err
}

// fieldName is a map key that equals no other, so that json.Unmarshal keeps both fields
// of an object that repeats a name. json.Decoder.Token would too, but is far slower.
type fieldName struct{ text *string }

func (n *fieldName) UnmarshalText(text []byte) error {
	n.text = new(string(text))
	return nil
}

// parseKeyValue reads the key and value of a record or header, and passes each other
// field of the object to parseOther.
func parseKeyValue(object []byte, parseOther func(name string, raw []byte) error) (key, value []byte, err error) {
	var fields map[fieldName]json.RawMessage
	err = json.Unmarshal(object, &fields)
	startsArray := bytes.HasPrefix(bytes.TrimSpace(object), []byte("["))
	if _, ok := errors.AsType[*json.SyntaxError](err); ok && !startsArray {
		return nil, nil, fmt.Errorf("it is not JSON (%w); write one whole object a line, as jq -c does", err)
	} else if err != nil || fields == nil {
		return nil, nil, errors.New(`it is not an object; write {"key": ..., "value": ...}, and split an array with jq -c '.[]'`)
	}
	// Sorted, so that a line with two faults always gets the same message.
	names := slices.AppendSeq(make([]fieldName, 0, 8), maps.Keys(fields))
	slices.SortFunc(names, func(a, b fieldName) int { return strings.Compare(*a.text, *b.text) })
	seen := make([]string, 0, 8)
	for _, n := range names {
		name, raw := *n.text, fields[n]
		field := strings.TrimSuffix(strings.TrimSuffix(name, "_base64"), "_ms")
		switch {
		case slices.Contains(seen, field):
			err = fmt.Errorf("the object already has a %s", field)
		case name == "key" || name == "key_base64":
			key, err = parseBytes(raw, name != field)
		case name == "value" || name == "value_base64":
			value, err = parseBytes(raw, name != field)
		default:
			err = parseOther(name, raw)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("field %.40q: %w", name, err)
		}
		seen = append(seen, field)
	}
	if !slices.Contains(seen, "value") {
		return nil, nil, errors.New(`it has no "value"; write null for none`)
	}
	return key, value, nil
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
	value, err = unquote(raw)
	if err != nil || !isBase64 {
		return value, err
	}
	return base64.StdEncoding.AppendDecode([]byte{}, value)
}

// unquote returns the contents of a valid JSON string.
func unquote(quoted []byte) ([]byte, error) {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], nil
	}
	var text string
	if err := json.Unmarshal(quoted, &text); err != nil {
		return nil, err
	}
	// json.Unmarshal turns an unpaired surrogate into U+FFFD, and reports no error.
	const replacement = string(utf8.RuneError)
	if decoded := strings.Count(text, replacement); decoded > 0 {
		written := bytes.Count(quoted, []byte(replacement)) + bytes.Count(bytes.ToLower(quoted), []byte(`\ufffd`))
		if decoded > written {
			return nil, errors.New("it holds half of a UTF-16 surrogate pair, which is no character")
		}
	}
	return []byte(text), nil
}

func parseHeaders(array []byte) (headers []topic.Header, err error) {
	var objects []json.RawMessage
	if err := json.Unmarshal(array, &objects); err != nil {
		return nil, errors.New(`write a list, as in [{"key": "name", "value": "text"}]`)
	}
	for _, object := range objects {
		key, value, err := parseKeyValue(object, func(string, []byte) error { return errors.New("a header has only a key and a value") })
		if err != nil {
			return nil, err
		} else if key == nil {
			return nil, errors.New("a header needs a key")
		}
		headers = append(headers, topic.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

// digitsOf returns a whole number without the quotes or the ".0" that some programs write it with.
func digitsOf(raw []byte) string { return strings.TrimSuffix(strings.Trim(string(raw), `"`), ".0") }

func parseTime(name string, raw []byte, local *time.Location) (time.Time, error) {
	if name == "time_ms" {
		ms, err := strconv.ParseInt(digitsOf(raw), 10, 64)
		if err != nil {
			return time.Time{}, errors.New("write whole milliseconds since 1970; a fraction suggests seconds")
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
