package program

import (
	"context"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
)

// Signed is a program with its signature.
type Signed struct {
	Program *Program
	Issuer  Issuer
	// Digest identifies the program. It covers the issuer and not the signature.
	Digest predicate.Digest
	// Artifact is the signed file, in RFC 8785 form.
	Artifact []byte
}

// Sign normalises a program and signs it as the issuer. The signer's key must be Ed25519.
func Sign(ctx context.Context, p *Program, issuer Issuer, signer keys.Signer) (*Signed, error) {
	normal, err := p.Normalized()
	if err != nil {
		return nil, err
	}
	artifact, digest, err := seal(ctx, signer, Format, issuer, func(c *codec) { normal.shape(c, true, &issuer) })
	if err != nil {
		return nil, err
	}
	if err := checkSize("program", len(artifact), MaxProgramSize); err != nil {
		return nil, err
	}
	return &Signed{Program: normal, Issuer: issuer, Digest: digest, Artifact: artifact}, nil
}
