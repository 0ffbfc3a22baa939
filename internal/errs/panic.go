package errs

import (
	"fmt"
	"runtime/debug"
)

// Recover turns a panic in a user's code into an error that names the code and has its stack.
// The caller may be a goroutine of the library's, where a panic would end the process.
//
//	defer errs.Recover("the retention policy", &err)
func Recover(what string, err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("%s panicked: %v\n%s", what, value, debug.Stack())
	}
}
