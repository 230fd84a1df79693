package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	sshTimeLayout = "20060102150405"
	// maxFaults is how many faulty lines of one file are listed.
	maxFaults = 50
)

// ParseAllowedSigners reads an OpenSSH allowed_signers file into entries that trust no more than it
// does. Their ids and owners are left for [Draft.Import] to choose. Where ssh-keygen would skip a line,
// or read it differently from one machine to the next, the whole file is refused with [NotRepresentable].
func ParseAllowedSigners(file string, data []byte) ([]Signer, error) {
	var signers []Signer
	// One entry can state two lines for a key only if their options are the same, and neither has an exception.
	type firstLine struct {
		index        int
		options      string
		hasException bool
	}
	firstLines := map[predicate.Digest]firstLine{}
	err := eachLine(file, data, func(line string) error {
		s, err := parseAllowedSigner(line)
		if err != nil {
			return err
		}
		this := firstLine{len(signers), s.sshOptions(), slices.ContainsFunc(s.Principals, func(p string) bool { return p[0] == '!' })}
		switch first, seen := firstLines[s.PublicKey.ID()]; {
		case !seen:
			signers, firstLines[s.PublicKey.ID()] = append(signers, s), this
		case this.options != first.options || this.hasException || first.hasException:
			return errors.New("an earlier line has this key on other terms: make them one line")
		default:
			signers[first.index].Principals = append(signers[first.index].Principals, s.Principals...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i := range signers {
		signers[i].Principals = distinct(signers[i].Principals)
	}
	return signers, nil
}

// eachLine reads the lines of a list that are not blank or comments, and gathers their faults.
func eachLine(file string, data []byte, read func(line string) error) error {
	data, err := text.Decode(data)
	if err != nil {
		return reason.Refuse(NotRepresentable, "%s: %w", file, err)
	}
	var faults []reason.Finding
	for i, line := range strings.Split(string(data), "\n") {
		var err error
		switch line = strings.TrimSpace(line); {
		case strings.Contains(line, "\r"): // Whole lines could be lost in a comment.
			err = errors.New("a carriage return is inside the line: end lines with LF or CRLF")
		case line != "" && line[0] != '#':
			err = read(line)
		}
		if err != nil {
			faults = append(faults, reason.Finding{File: file, Line: i + 1, Message: err.Error(), Fix: reason.Of(err).Hint})
		}
		if len(faults) == maxFaults {
			break
		}
	}
	if len(faults) > 0 {
		return reason.Refuse(NotRepresentable, "%s has %s that a policy cannot state; nothing was imported", file, text.Count(len(faults), "line")).
			WithFindings(faults...)
	}
	return nil
}

func parseAllowedSigner(line string) (Signer, error) {
	principals, rest, _ := strings.Cut(line[1:], `"`)
	if end := strings.IndexAny(line+" ", " \t"); line[0] != '"' {
		principals, rest = line[:end], line[end:]
	}
	key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(rest))
	if err != nil {
		return Signer{}, errors.New("the line is not \"principals [options] keytype key\"")
	}
	if _, ok := key.(*ssh.Certificate); ok {
		return Signer{}, errors.New("the key is a certificate: list its authority, with cert-authority, or its plain key")
	}
	if strings.Contains(principals, `"`) { // ssh-keygen drops it, which can make a name an exception.
		return Signer{}, errors.New("a double quote is inside the principals: quote the whole list, or none of it")
	}
	s := Signer{Kind: KindKey, Status: Active, Principals: splitList(principals)}
	if len(s.Principals) == 0 {
		return Signer{}, errors.New("the line names no principal")
	}
	if s.PublicKey, err = keys.ParsePublicKey(ssh.MarshalAuthorizedKey(key)); err != nil {
		return Signer{}, err
	}
	s.Roles = []Role{BundleSigner, CommitSigner}
	seen := map[string]bool{}
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if name = strings.ToLower(name); seen[name] {
			return Signer{}, fmt.Errorf("the option %s is given twice", name)
		}
		seen[name] = true
		if err := s.applyOption(name, value); err != nil {
			return Signer{}, err
		}
	}
	return s, nil
}

func splitList(list string) []string { return distinct(strings.Split(list, ",")) }

// distinct drops empty and repeated items, in place.
func distinct(items []string) []string {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(items, func(item string) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

func (s *Signer) applyOption(name, quoted string) (err error) {
	if name == "cert-authority" && quoted == "" {
		s.Kind = KindAuthority
		return nil
	}
	value := strings.Trim(quoted, `"`)
	switch {
	case name != "namespaces" && name != "valid-after" && name != "valid-before":
		return fmt.Errorf("the option %.60q is not one of cert-authority, namespaces, valid-after and valid-before", name)
	case quoted != `"`+value+`"` || strings.ContainsAny(value, `"\`) || strings.Trim(value, ",") == "":
		return fmt.Errorf("%s needs a plain value in double quotes", name)
	case name == "valid-after":
		s.NotBefore, err = ParseSSHTime(value, nil)
	case name == "valid-before":
		s.NotAfter, err = ParseSSHTime(value, nil)
	default:
		namespaces := splitList(value)
		s.Roles = nil
		if matchList(namespaces, bundleNamespace) {
			s.Roles = append(s.Roles, BundleSigner)
		}
		s.Namespaces = slices.DeleteFunc(namespaces, func(n string) bool { return n == bundleNamespace || n == "!"+bundleNamespace })
		if len(s.Namespaces) > 0 {
			s.Roles = append(s.Roles, CommitSigner)
		}
		if len(s.Roles) == 0 {
			return fmt.Errorf("namespaces=%s allows nothing", quoted)
		}
	}
	return err
}

// ParseSSHTime reads OpenSSH's YYYYMMDD[HHMM[SS]][Z]. A time with no Z is in the given zone, or is
// refused if that is nil.
func ParseSSHTime(value string, zone *time.Location) (time.Time, error) {
	digits, utc := strings.CutSuffix(strings.Replace(strings.ToUpper(value), "UTC", "Z", 1), "Z")
	if utc {
		zone = time.UTC
	}
	if n := len(digits); n == 8 || n == 12 || n == 14 {
		t, err := time.ParseInLocation(sshTimeLayout[:n], digits, cmp.Or(zone, time.UTC))
		if err == nil && zone == nil {
			return t, fmt.Errorf("the time %q is in the zone of whichever machine reads it: write it in UTC, as %q", value, value+"Z")
		}
		if err == nil && t.Unix() > 0 {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not a time of the form YYYYMMDD[HHMM[SS]]Z", value)
}

// sshOptions returns the options of the signer's allowed_signers line. Times are rounded inwards.
func (s Signer) sshOptions() string {
	var options, namespaces []string
	if s.Kind == KindAuthority {
		options = append(options, "cert-authority")
	}
	if s.HasRole(CommitSigner) {
		if namespaces = slices.Clone(s.Namespaces); len(namespaces) == 0 {
			namespaces = []string{"*"}
		}
	}
	if s.HasRole(BundleSigner) != matchList(namespaces, bundleNamespace) {
		if s.HasRole(BundleSigner) {
			namespaces = append(namespaces, bundleNamespace)
		} else {
			namespaces = append(namespaces, "!"+bundleNamespace)
		}
	}
	if list := strings.Join(namespaces, ","); list != "*" {
		options = append(options, `namespaces="`+list+`"`)
	}
	if !s.NotBefore.IsZero() {
		options = append(options, `valid-after="`+s.NotBefore.Add(time.Second-1).UTC().Format(sshTimeLayout)+`Z"`)
	}
	if !s.NotAfter.IsZero() {
		options = append(options, `valid-before="`+s.NotAfter.UTC().Format(sshTimeLayout)+`Z"`)
	}
	return strings.Join(options, ",")
}

// Import adds entries from [ParseAllowedSigners]. If owner is empty, a key belongs to its first
// principal, keys that share a principal share an owner, and so do the imported authorities, so that
// nobody counts twice. If roles are given, each entry keeps those of them that it has, and one with none
// is left out.
func (d *Draft) Import(signers []Signer, owner string, roles []Role) ([]Signer, error) {
	owners, err := d.ownersByPrincipal(signers)
	if err != nil && owner == "" {
		return nil, err
	}
	authorityOwner := owner // One hand may well hold two authorities: an old one and its successor.
	var added []Signer
	for _, s := range signers {
		s.Roles = slices.DeleteFunc(slices.Clone(s.Roles), func(role Role) bool { return len(roles) > 0 && !slices.Contains(roles, role) })
		if len(s.Roles) == 0 {
			continue
		}
		if !s.HasRole(CommitSigner) {
			s.Namespaces = nil
		}
		if len(s.Principals) == 0 {
			return nil, reason.Misuse("an imported key needs a principal")
		}
		s.ID, s.Owner = s.Principals[0], cmp.Or(owner, owners[s.Principals[0]])
		switch {
		case s.Kind == KindAuthority:
			s.ID = "ca-" + s.PublicKey.Tag()
			authorityOwner = cmp.Or(authorityOwner, s.ID)
			s.Owner = authorityOwner
		case slices.ContainsFunc(s.Principals, isPattern):
			if s.ID = "key-" + s.PublicKey.Tag(); owner == "" {
				return nil, reason.Refuse(NotRepresentable, "the principals %q do not say who holds the key %s", strings.Join(s.Principals, ","), s.PublicKey).
					WithHint("name its holder with --owner")
			}
		case d.entries[s.ID] != nil:
			s.ID += "-" + s.PublicKey.Tag()
		}
		if err := d.Add(s); err != nil {
			return nil, err
		}
		added = append(added, s)
	}
	if len(added) == 0 {
		return nil, reason.Refuse(NoSuchSigner, "there is no signer to import").WithHint("check the file, and any --role against its namespaces")
	}
	return added, nil
}

func isPattern(principal string) bool { return strings.ContainsAny(principal, "*?!") }

func (d *Draft) ownersByPrincipal(imported []Signer) (map[string]string, error) {
	owners := map[string]string{}
	for _, s := range d.base.Keys() {
		for _, name := range s.Names() {
			owners[name] = cmp.Or(owners[name], s.Owner)
		}
	}
	for _, s := range imported {
		if s.Kind != KindKey || len(s.Principals) == 0 {
			continue
		}
		owner := ""
		for _, name := range s.Principals {
			if known := owners[name]; owner != "" && known != "" && known != owner {
				return nil, reason.Refuse(NotRepresentable, "the key %s goes by names of both %q and %q, and a key has one owner", s.PublicKey, owner, known).
					WithHint("if they are one, put this key's line first or name them with --owner")
			}
			owner = cmp.Or(owner, owners[name])
		}
		for _, name := range s.Principals {
			owners[name] = cmp.Or(owner, s.Principals[0])
		}
	}
	return owners, nil
}
