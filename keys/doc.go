// Package keys reads keys, and writes and reads each signature format in one place.
package keys
