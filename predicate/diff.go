package predicate

// A ChangeKind says what happened to a file between two bundles.
type ChangeKind string

// The kinds of change.
const (
	Added   ChangeKind = "added"
	Removed ChangeKind = "removed"
	Changed ChangeKind = "changed"
)

// A Change is one file in which two bundles differ.
type Change struct {
	Path   string     `json:"path"`
	Kind   ChangeKind `json:"change"`
	Before Digest     `json:"before,omitzero"`
	After  Digest     `json:"after,omitzero"`
}

// Diff returns the changes that turn files into after, in path order.
func (files Files) Diff(after Files) []Change {
	var changes []Change
	for before := files; len(before) > 0 || len(after) > 0; {
		switch {
		case len(after) == 0 || len(before) > 0 && before[0].Path < after[0].Path:
			changes = append(changes, Change{Path: before[0].Path, Kind: Removed, Before: before[0].Digest})
			before = before[1:]
		case len(before) == 0 || after[0].Path < before[0].Path:
			changes = append(changes, Change{Path: after[0].Path, Kind: Added, After: after[0].Digest})
			after = after[1:]
		default:
			if before[0].Digest != after[0].Digest {
				changes = append(changes, Change{before[0].Path, Changed, before[0].Digest, after[0].Digest})
			}
			before, after = before[1:], after[1:]
		}
	}
	return changes
}
