package operations

import (
	"reflect"
	"slices"
)

// protocol is the first value that each end sends. Every release must begin so, with an int.
const protocol = 1

const sameRelease = "use the seglog command of the release that the service was built with"

// header precedes a request.
type header struct {
	Operation string
	// Fields names those of the request that are not zero.
	Fields []string
}

// update is what the service sends. The last is done.
type update[Event, Result any] struct {
	Kind   updateKind
	Note   string
	Event  Event
	Result Result
	// Error is empty after success. Interrupted means that it is due to the command's interrupt.
	Error       string
	Interrupted bool
}

type updateKind int

const (
	done updateKind = iota
	note
	event
)

// reply is what the command sends after its request.
type reply int

const (
	handled reply = iota
	failed
	interrupt
)

// fieldNames returns the paths of the fields in v, such as Offset.Given, but unless all is set
// not of those that are zero. The elements of a list are taken to use all of theirs.
func fieldNames(v reflect.Value, prefix string, all bool) (names []string) {
	switch v.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map, reflect.Pointer:
		return fieldNames(reflect.Zero(v.Type().Elem()), prefix, true)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && (all || !value.IsZero()) {
				name := prefix + field.Name
				names = append(append(names, name), fieldNames(value, name+".", all)...)
			}
		}
	}
	return names
}

// unknownFields returns the names in h of fields that request's type lacks.
func (h header) unknownFields(request any) []string {
	known := fieldNames(reflect.ValueOf(request), "", true)
	return slices.DeleteFunc(slices.Clone(h.Fields), func(name string) bool { return slices.Contains(known, name) })
}
