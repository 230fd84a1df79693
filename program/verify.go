package program

import (
	"cmp"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Context is what the relying party knows of a program from elsewhere than the program itself.
type Context struct {
	ProgramID           string           `json:"expected_program_id"`
	TenantID            string           `json:"expected_tenant_id"`
	AuthorizationDigest predicate.Digest `json:"expected_authorization_digest"`
	Audience            string           `json:"expected_audience"`
}

// ParseContext reads a context, a closed object, or refuses it with [ContextRequired].
func ParseContext(data []byte) (Context, error) {
	var context Context
	if err := unmarshal(data, context.shape); err != nil {
		return Context{}, invalidContext(err)
	}
	return context, nil
}

// Check refuses a context that lacks an id, or has a malformed one, with [ContextRequired].
func (x Context) Check() error {
	if _, err := encode(x.shape); err != nil {
		return invalidContext(err)
	}
	return nil
}

func invalidContext(cause error) error {
	return reason.Refuse(ContextRequired, "invalid context: %w", cause).
		WithHint("a context has exactly expected_program_id, expected_tenant_id, expected_authorization_digest and expected_audience")
}

func (x *Context) shape(c *codec) {
	c.begin()
	c.at("expected_audience").id(&x.Audience)
	c.at("expected_authorization_digest").digest(&x.AuthorizationDigest)
	c.at("expected_program_id").id(&x.ProgramID)
	c.at("expected_tenant_id").id(&x.TenantID)
	c.end()
}

// Expected is what [Verify] holds a program to.
type Expected struct {
	Context
	// AuthorizerID, if set, narrows the issuers that the pins trust to one.
	AuthorizerID string
	// Now is when the program must be valid. Zero means the system clock.
	Now time.Time
}

// ParseVerificationTime reads a time for [Expected], or refuses it with [VerificationTimeInvalid].
func ParseVerificationTime(s string) (time.Time, error) {
	t, err := ParseAdmissionTime(s)
	if err != nil {
		return time.Time{}, reason.Refuse(VerificationTimeInvalid, "%v", err)
	}
	return t.Std(), nil
}

// Verified is a valid program that a pinned key signed.
type Verified struct {
	Signed
	Key keys.PublicKey
}

// Verify returns a program if a pinned key signed it, and it is valid, as expected and in force.
func Verify(artifact []byte, pins Pins, expected Expected) (*Verified, error) {
	verified, err := Authenticate(artifact, pins)
	if err != nil {
		return nil, err
	}
	if err := verified.meets(expected); err != nil {
		return nil, signedError{err, verified.Digest}
	}
	return verified, nil
}

// Authenticate is [Verify] without a context or a clock. It says who authorized a program, which is
// what the reader of a report needs, and not that the program is meant for here or now.
func Authenticate(artifact []byte, pins Pins) (*Verified, error) {
	e, err := openProgram(artifact)
	if err != nil {
		return nil, err
	}
	key, err := e.authenticate(pins)
	if err != nil {
		return nil, envelopeRefusal(err)
	}
	signed, err := e.program()
	if err != nil {
		return nil, signedError{err, e.proof.bodyDigest}
	}
	return &Verified{*signed, key}, nil
}

// ParseUnverified reads a signed program and does not check who signed it. Use it to learn which
// program a file claims to be, and trust none of it.
func ParseUnverified(artifact []byte) (*Signed, error) {
	e, err := openProgram(artifact)
	if err != nil {
		return nil, err
	}
	return e.program()
}

func openProgram(artifact []byte) (*envelope, error) {
	if err := checkSize("program", len(artifact), MaxProgramSize); err != nil {
		return nil, err
	}
	e, err := openEnvelope(artifact, Format)
	if err != nil {
		return nil, envelopeRefusal(err)
	}
	return e, nil
}

// envelopeRefusal folds the envelope's codes into the two that programs have.
func envelopeRefusal(err error) error {
	cause, code := reason.Of(err), ProgramSignatureInvalid
	if cause.Code == IssuerUntrusted {
		code = ProgramIssuerUntrusted
	}
	return reason.Refuse(code, "the program does not verify: %s", cause.Message).WithHint("%s", cause.Hint)
}

func (e *envelope) program() (*Signed, error) {
	signed := &Signed{Program: new(Program), Digest: e.proof.bodyDigest, Artifact: e.artifact}
	if err := decode(e.body(), func(c *codec) { signed.Program.shape(c, true, &signed.Issuer) }); err != nil {
		return nil, invalidProgram(err)
	}
	if err := signed.Program.check(); err != nil {
		return nil, err
	}
	return signed, nil
}

func (v *Verified) meets(expected Expected) error {
	p, now := v.Program, expected.Now
	if now.IsZero() {
		now = time.Now()
	}
	return cmp.Or(
		expected.Check(),
		same(AuthorizerMismatch, "the program's authorizer", v.Issuer.ID, cmp.Or(expected.AuthorizerID, v.Issuer.ID)),
		same(ProgramIDMismatch, "the program's id", p.ID, expected.ProgramID),
		same(TenantMismatch, "the program's tenant", p.TenantID, expected.TenantID),
		same(AuthorizationMismatch, "the program's authorization digest", p.AuthorizationDigest, expected.AuthorizationDigest),
		same(AudienceMismatch, "the program's audience", p.Audience, expected.Audience),
		p.CheckTime(TimeOf(now)),
	)
}

// CheckTime refuses with [NotActive] or [Expired] unless the program is in force at the given time.
func (p *Program) CheckTime(now Time) error {
	switch {
	case now < p.ValidFrom:
		return reason.Refuse(NotActive, "the program %s is not valid until %s, and it is %s", p.ID, p.ValidFrom, now).
			WithHint("wait until then, or check the clock of the machine that signed it")
	case now >= p.ExpiresAt:
		return reason.Refuse(Expired, "the program %s expired at %s", p.ID, p.ExpiresAt).
			WithHint("have its authorizer sign it afresh; if it is registered, as the next version, for 'fluxseal program supersede'")
	}
	return nil
}

func same[T comparable](code reason.Code, what string, got, want T) error {
	if got != want {
		return reason.Refuse(code, "%s is %v, not %v", what, got, want)
	}
	return nil
}
