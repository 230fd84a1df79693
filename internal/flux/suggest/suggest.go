// Package suggest finds the word that someone probably meant.
package suggest

import (
	"iter"
	"strings"
)

// longest bounds the work: longer words get no suggestion.
const longest = 80

// Nearest returns the choice that differs from word only by case and a few edits, or "".
// Of equally near choices it takes the one that sorts first.
func Nearest(word string, choices iter.Seq[string]) string {
	if len(word) > longest {
		return ""
	}
	word = strings.ToLower(word)
	best, allowed := "", min(1+len(word)/5, len(word)/2, 3)
	for choice := range choices {
		if len(choice) > longest || max(len(choice)-len(word), len(word)-len(choice)) > allowed {
			continue
		}
		if d := distance(word, strings.ToLower(choice)); d < allowed || d == allowed && (best == "" || choice < best) {
			best, allowed = choice, d
		}
	}
	return best
}

// distance counts the bytes inserted, removed, replaced or swapped between a and b.
func distance(a, b string) int {
	width := len(b) + 1
	rows := make([]int, 3*width)
	older, above, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			cost := above[j]
			if a[i] != b[j] {
				cost = 1 + min(cost, above[j+1], row[j])
			}
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				cost = min(cost, older[j-1]+1)
			}
			row[j+1] = cost
		}
	}
	return row[len(b)]
}
