//go:build !unix

package testenv

import "os/exec"

func handOver(string) error { return nil }

func detach(*exec.Cmd) {}
