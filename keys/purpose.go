package keys

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/fluxseal/fluxseal/reason"
)

// purposeLen is how much of a message shows whether it is another protocol's signing input.
const purposeLen = 128

const (
	dssePrefix       = "DSSEv1 "
	sshsigPrefix     = "SSHSIG"
	programPrefix    = "EP-BOUNDED-"
	checkpointPrefix = "fluxseal/ledger/"
)

// CheckPurpose is for whoever is handed bytes to sign or to verify as they are. For the DSSE
// encoding of an in-toto Statement it returns that Statement, and for a plain blob nil. It refuses
// the signing input of any other protocol.
func CheckPurpose(message []byte) (statement []byte, err error) {
	header := dssePrefix + strconv.Itoa(len(inTotoPayloadType)) + " " + inTotoPayloadType + " "
	rest, ok := bytes.CutPrefix(message, []byte(header))
	if !ok {
		return nil, checkBlob(message)
	}
	_, statement, _ = bytes.Cut(rest, []byte(" "))
	if !bytes.Equal(message, dsse.PAE(inTotoPayloadType, statement)) {
		return nil, reason.Refuse(WrongPurpose, "the message begins like DSSE, but its lengths are wrong")
	}
	if _, err := subjectsOf(statement); err != nil {
		return nil, err
	}
	return statement, nil
}

// checkBlob refuses bytes whose plain signature would also be valid in another protocol.
func checkBlob(head []byte) error {
	var protocol string
	switch {
	case bytes.HasPrefix(head, []byte(dssePrefix)):
		protocol = "a DSSE envelope"
	case bytes.HasPrefix(head, []byte(sshsigPrefix)):
		protocol = "an SSH signature"
	case bytes.HasPrefix(head, []byte(programPrefix)):
		protocol = "an execution program or report"
	case bytes.HasPrefix(head, []byte(checkpointPrefix)):
		protocol = "a ledger checkpoint"
	case isSSHRequest(head):
		protocol = "an SSH login or certificate"
	default:
		return nil
	}
	return reason.Refuse(WrongPurpose, "the bytes begin like the signing input of %s, and one signature must not serve both", protocol).
		WithHint("if this really is a plain file, put it in an archive and sign that")
}

// isSSHRequest recognises the start of a certificate, and of a login (RFC 4252, section 7).
func isSSHRequest(head []byte) bool {
	const userAuthRequest = 50
	if len(head) < 4 {
		return false
	}
	length, rest := binary.BigEndian.Uint32(head), head[4:]
	if length < 16 || length > 64 || len(rest) < int(length)+4 {
		return false
	}
	first, after := rest[:length], rest[length:]
	return bytes.HasSuffix(first, []byte("-cert-v01@openssh.com")) || bytes.HasPrefix(after, []byte{userAuthRequest, 0, 0})
}
