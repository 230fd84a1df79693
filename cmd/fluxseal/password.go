package main

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"golang.org/x/term"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// keyHelp describes the --key of every command that signs.
const keyHelp = "sign with this `KEY`: a key file, an SSH public key (the agent), env://NAME or a plugin's NAME://..."

// openKey opens the value of a --key flag, and asks for its password if it has one.
func (a *app) openKey(ctx context.Context, ref string) (keys.Signer, error) {
	if ref != stdinName {
		return keys.Open(ctx, ref, a.keyOptions(ctx, ref))
	}
	data, err := a.read(ref, keys.MaxKeyFileSize)
	if err != nil {
		return nil, err
	}
	return keys.Load(ctx, data, a.keyOptions(ctx, "the key"))
}

func (a *app) keyOptions(ctx context.Context, name string) keys.OpenOptions {
	return keys.OpenOptions{Getenv: os.Getenv, Password: func() ([]byte, error) {
		if password, set := passwordFromEnv(); set {
			return password, nil
		}
		return a.askPassword(ctx, "Password for "+name)
	}}
}

// passwordFromEnv prefers a variable that is not empty, since CI systems set an absent secret to "".
func passwordFromEnv() (password []byte, set bool) {
	for _, name := range []string{"FLUXSEAL_PASSWORD", "COSIGN_PASSWORD"} {
		value, ok := os.LookupEnv(name)
		if value != "" {
			return []byte(value), true
		}
		set = set || ok
	}
	return nil, set
}

// newPassword returns the password for a new key. An empty one must be set, not just left out.
func (a *app) newPassword(ctx context.Context) ([]byte, error) {
	if password, set := passwordFromEnv(); set {
		return password, nil
	}
	password, err := a.askPassword(ctx, "Password for the new key")
	if err != nil {
		return nil, err
	}
	if len(password) == 0 {
		return nil, reason.Misuse("the password is empty").WithHint("for a key with no password, set FLUXSEAL_PASSWORD=''")
	}
	again, err := a.askPassword(ctx, "The same again")
	if err == nil && !bytes.Equal(password, again) {
		err = reason.Misuse("the two passwords differ")
	}
	return password, err
}

func (a *app) askPassword(ctx context.Context, prompt string) ([]byte, error) {
	terminal, _ := a.stdin.(*os.File)
	if stderr, _ := a.stderr.(*os.File); !isTerminalFile(terminal) && isTerminalFile(stderr) {
		terminal, _ = os.Open("/dev/tty") // Standard input carries data.
		defer terminal.Close()
	}
	if !isTerminalFile(terminal) {
		return nil, reason.Misuse("a password is needed, and there is no terminal to ask on").
			WithHint("set FLUXSEAL_PASSWORD or COSIGN_PASSWORD; set it to '' for no password")
	}
	fd := int(terminal.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(a.stderr, "%s: ", text.Escape(prompt))
	defer fmt.Fprintln(a.stderr)

	var password []byte
	done := make(chan error, 1)
	go func() {
		var err error
		password, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return password, err
	case <-ctx.Done():
		_ = term.Restore(fd, state) // The interrupt is the error to report.
		return nil, ctx.Err()
	}
}

func isTerminalFile(f *os.File) bool { return f != nil && term.IsTerminal(int(f.Fd())) }
