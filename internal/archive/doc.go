// Package archive writes and reads the tar and gzip layers of a FLUX bundle.
//
// What it writes depends on the members alone: not on the core count, the system or the time.
// The tar stream is the reference toolchain's, byte for byte. The gzip stream is one member whose
// blocks are compressed independently, so that both packing and unpacking use every core.
//
// What it reads is only what every unpacker agrees on. Anything that tar could take to mean
// something else, and any byte that could hide a member, is refused.
package archive
