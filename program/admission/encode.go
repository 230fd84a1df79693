package admission

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// withJSON lends use the encoding of a value that has been checked, and so cannot fail to encode.
func withJSON(value any, use func([]byte)) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if err := json.MarshalWrite(buffer, value); err != nil {
		panic(fmt.Sprintf("admission: encoding a valid %T: %v", value, err))
	}
	use(buffer.Bytes())
}

func marshal(value any) (data []byte) {
	withJSON(value, func(lent []byte) { data = bytes.Clone(lent) })
	return data
}

// hashOf is [program.DomainDigest] for a type whose fields are in canonical order.
func hashOf(domain string, value any) (digest predicate.Digest) {
	withJSON(value, func(canonical []byte) { digest = program.DomainDigestOfCanonical(domain, canonical) })
	return digest
}
