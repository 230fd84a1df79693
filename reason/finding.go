package reason

import "fmt"

// A Finding is one fault or warning, with its place if it has one.
type Finding struct {
	// File is the path of the file at fault; inside a bundle, it is relative to the bundle.
	File string `json:"file,omitzero"`
	// Line counts from 1. Zero means the whole file.
	Line    int    `json:"line,omitzero"`
	Message string `json:"message"`
	// Fix says how to put it right.
	Fix string `json:"fix,omitzero"`
}

// String gives the finding as "file:line: message", without the parts that it lacks.
func (f Finding) String() string {
	switch {
	case f.File == "":
		return f.Message
	case f.Line == 0:
		return f.File + ": " + f.Message
	default:
		return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message)
	}
}
