package agentgate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits on a request. One that is past them is denied as [InvalidRequest].
const (
	MaxRequestBytes = 1 << 20
	MaxRequestDepth = 64
)

// A Call is a request to use a model.
type Call struct {
	Model   string `json:"model"`
	UseCase string `json:"useCase"`
	Purpose string `json:"purpose,omitzero"`
	Tokens  int64  `json:"tokens"`
}

func (c Call) problem() string {
	switch {
	case isBlank(c.Model):
		return "needs a model that is a string and not blank"
	case isBlank(c.UseCase):
		return "needs a useCase that is a string and not blank"
	case c.Tokens < 0 || c.Tokens > maxInteger:
		return "needs tokens that is an integer from 0 to 2^53-1"
	}
	return ""
}

// A requestReader is pooled, since setting up a decoder costs as much as a decision.
type requestReader struct {
	input bytes.Buffer
	dec   jsontext.Decoder
	name  [32]byte
}

var requestReaders = sync.Pool{New: func() any { return new(requestReader) }}

// readRequest returns the call, the request to echo, and what is wrong with it if anything is.
func readRequest(request []byte) (call Call, echo jsontext.Value, problem string) {
	if len(request) > MaxRequestBytes {
		return Call{}, jsontext.Value(emptyObject), fmt.Sprintf("is larger than the limit of %d bytes", MaxRequestBytes)
	}
	r := requestReaders.Get().(*requestReader)
	defer requestReaders.Put(r)
	r.input = *bytes.NewBuffer(request)
	r.dec.Reset(&r.input)

	call, purposeOK, err := r.call()
	if _, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax {
		return Call{}, jsontext.Value(emptyObject), syntaxProblem(err)
	} else if err != nil {
		return Call{}, jsontext.Value(emptyObject), err.Error()
	}
	if problem = call.problem(); problem == "" && !purposeOK {
		problem = "has a purpose that is not a string"
	}
	if problem != "" {
		call = Call{}
	}
	return call, request, problem
}

// call reads the whole request. A member that is missing or of the wrong type is left invalid.
func (r *requestReader) call() (call Call, purposeOK bool, err error) {
	if token, err := r.dec.ReadToken(); err != nil || token.Kind() != '{' {
		return call, false, errors.New("is not a JSON object")
	}
	call.Tokens, purposeOK = -1, true
	for r.dec.PeekKind() != '}' {
		quoted, err := r.dec.ReadValue()
		if err != nil {
			return call, false, err
		}
		// The decoder's bytes last only until its next read.
		quoted = append(r.name[:0], quoted...)
		if bytes.IndexByte(quoted, '\\') >= 0 {
			name, _ := stringOf(quoted)
			quoted = []byte(`"` + name + `"`)
		}
		value, err := r.scalar()
		if err != nil {
			return call, false, err
		}
		switch string(quoted) {
		case `"model"`:
			call.Model, _ = stringOf(value)
		case `"useCase"`:
			call.UseCase, _ = stringOf(value)
		case `"purpose"`:
			call.Purpose, purposeOK = stringOf(value)
		case `"tokens"`:
			if tokens, ok := integerOf(value); ok && tokens >= 0 && tokens <= maxInteger {
				call.Tokens = int64(tokens)
			}
		}
	}
	if _, err := r.dec.ReadToken(); err != nil {
		return call, false, err
	}
	if _, err := r.dec.ReadToken(); !errors.Is(err, io.EOF) {
		return call, false, errors.New("has more text after its JSON object")
	}
	return call, purposeOK, nil
}

// scalar reads a member's value. It passes over an array or object, and gives nil for it.
func (r *requestReader) scalar() (jsontext.Value, error) {
	if kind := r.dec.PeekKind(); kind != '{' && kind != '[' {
		return r.dec.ReadValue()
	}
	for {
		_, err := r.dec.ReadToken()
		switch depth := r.dec.StackDepth(); {
		case err != nil || depth == 1:
			return nil, err
		case depth > MaxRequestDepth:
			return nil, fmt.Errorf("nests deeper than the limit of %d", MaxRequestDepth)
		}
	}
}
