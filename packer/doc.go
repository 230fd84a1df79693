// Package packer turns a folder into a validated, deterministic FLUX bundle, and signs it.
//
// # What is packed
//
// Every regular file at any depth, less those that .fluxignore or [Options.Exclude] name. Left out
// as well, and reported, are .git, files that end in .sig, and the outputs of packing itself. A
// link, a special file, a private key, a .env file and a name that cannot be unpacked safely are
// refused. The source is never written to. Each file is read once, so what is validated, digested
// and archived is the same bytes, and a file that changes meanwhile makes packing fail.
//
// # What is written
//
// NAME.flux.tgz holds NAME/PATH for each file and for the manifest, in code-point order of PATH,
// as GNU tar members with mode 0644, owner 0 and time 0, padded to a multiple of 10,240 bytes.
// The manifest and the tar stream equal the FLUX reference toolchain's byte for byte. The gzip layer
// is our own: 1 MiB blocks, compressed independently, starting afresh at the manifest and after it.
// The same files give the same archive on any system, with any number of cores.
//
// Beside it go NAME.flux-manifest.json, a copy of the manifest, and NAME.attestation.json, the
// unsigned in-toto Statement. Each appears whole or not at all.
package packer
