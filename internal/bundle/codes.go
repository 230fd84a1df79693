package bundle

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which a bundle's file names are refused.
const (
	// UnsafeName is a path that leaves the bundle, is not UTF-8, or holds a control character or backslash.
	UnsafeName reason.Code = "unsafe_name"
	// NameCollision is a path given twice, as both file and folder, or beside a twin in another case or Unicode form.
	NameCollision reason.Code = "name_collision"
)
