// Command fluxseal packs, signs and verifies FLUX evidence bundles, and runs releases under signed
// execution programs. Run "fluxseal --help" for the commands.
//
// This package turns flags into library calls and results into text or JSON. No rule lives here.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/fluxseal/fluxseal/internal/warmup"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	// A closed pipe fails the write, and does not end the process halfway through a change.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	app := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(app.run(ctx, os.Args))
}
