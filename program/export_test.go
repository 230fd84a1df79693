package program

var Canonicalize = canonicalize
