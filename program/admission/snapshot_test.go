package admission_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func counter(id string, expected, next int64, b *admission.Body) admission.Resource {
	r := resource(admission.KindCounter, id, b)
	r.ExpectedValue, r.NextValue = &expected, &next
	return r
}

// richBody uses every optional member, and has its lists out of order.
func richBody() *admission.Body {
	b := ordinaryBody("rich", start)
	b.TrustEpoch, b.Supersedes = 20, new("earlier")
	b.RemedyFor = &admission.Remedy{TenantID: tenant, AdmissionID: "a", OperationID: "o", CAID: new(b.CAID), ActionDigest: new(digest("a"))}
	b.Resources = append(b.Resources, counter("serial", 1, 2, b), resource(admission.KindLease, "b", b), resource(admission.KindLease, "a", b))
	b.TestResultDigests = append(b.TestResultDigests, predicate.Digest{})
	second := *b.Input(admission.RoleTestResult)
	second.ArtifactType = "junit"
	b.Inputs = append(b.Inputs, second)
	return b
}

func digestOfForm(form admission.Form) predicate.Digest {
	if body, ok := form.(*admission.Body); ok {
		return must(body.Seal()).Digest()
	}
	return form.(*admission.Snapshot).Digest()
}

func TestSealingNormalizes(t *testing.T) {
	b := richBody()
	sealed := must(b.Seal())
	if want := must(program.DomainDigest("EP-GATE-ADMISSION-SNAPSHOT-v2:DIGEST", sealed.Body())); sealed.Digest() != want {
		t.Errorf("the digest is %s, and that of the canonical form %s", sealed.Digest(), want)
	}
	normal := sealed.Body()
	if got := []string{normal.Inputs[2].ArtifactType, normal.Inputs[3].ArtifactType, normal.Resources[0].ID, normal.Resources[2].ID}; !slices.Equal(got, []string{"junit", "rich", "a", "serial"}) {
		t.Errorf("the order is %v", got)
	}
	if b.Format != "" || b.Resources[0].ID != "rich" {
		t.Error("sealing changed the caller's body")
	}
	slices.Reverse(b.Inputs)
	slices.Reverse(b.Resources)
	slices.Reverse(b.TestResultDigests)
	if digestOfForm(b) != sealed.Digest() {
		t.Error("order changed the digest")
	}
	*b.Resources[2].NextValue, *normal.RemedyFor.CAID, normal.Inputs[0].Subject = 9, "changed", "changed"
	if digestOfForm(sealed.Body()) != sealed.Digest() {
		t.Error("a snapshot was changed through a body")
	}
}

func TestSealingRefuses(t *testing.T) {
	type body = admission.Body
	for name, test := range map[string]struct {
		code reason.Code
		edit func(*body)
	}{
		"another version":     {admission.InvalidSnapshot, func(b *body) { b.Format = "EP-GATE-ADMISSION-SNAPSHOT-v1" }},
		"year 10000":          {admission.InvalidInstant, func(b *body) { b.QualificationStatus.ObservedAt = 1 << 50 }},
		"no time to begin":    {admission.InvalidExpiration, func(b *body) { b.ExpiresAt = b.AdmittedAt }},
		"space in an id":      {admission.InvalidIdentifier, func(b *body) { b.TenantID = "a b" }},
		"long id":             {admission.InvalidIdentifier, func(b *body) { b.Inputs[0].Subject = strings.Repeat("a", 513) }},
		"negative epoch":      {admission.InvalidInteger, func(b *body) { b.ConfigurationEpoch = -1 }},
		"huge sequence":       {admission.InvalidInteger, func(b *body) { b.QualificationStatus.Sequence = 1 << 53 }},
		"short CAID":          {admission.InvalidCAID, func(b *body) { b.CAID = b.CAID[:len(b.CAID)-1] }},
		"unknown custodian":   {admission.InvalidCustody, func(b *body) { b.Custody.CredentialCustody = "ACTUATOR" }},
		"unknown placement":   {admission.InvalidCustody, func(b *body) { b.Custody.EnforcementPlacement = "GATE" }},
		"no tests":            {admission.InvalidDigestList, func(b *body) { b.TestResultDigests = nil }},
		"33 evaluations":      {admission.InvalidDigestList, func(b *body) { b.AgentEvaluationDigests = make([]predicate.Digest, 33) }},
		"a test twice":        {admission.DuplicateDigest, func(b *body) { b.TestResultDigests[1] = b.TestResultDigests[0] }},
		"129 inputs":          {admission.InvalidInputs, func(b *body) { b.Inputs = slices.Repeat(b.Inputs[:1], 129) }},
		"unknown role":        {admission.InvalidInputRole, func(b *body) { b.Inputs[0].Role = "witness" }},
		"expired input":       {admission.ExpiredInput, func(b *body) { b.Inputs[0].ValidUntil = b.AdmittedAt }},
		"an input twice":      {admission.DuplicateInput, func(b *body) { b.Inputs[10] = b.Inputs[2] }},
		"two authorizations":  {admission.DuplicateInputRole, func(b *body) { b.Inputs[10].Role = admission.RoleAuthorization }},
		"a role missing":      {admission.MissingInputRole, func(b *body) { b.Inputs = b.Inputs[1:] }},
		"no resources":        {admission.InvalidResources, func(b *body) { b.Resources = nil }},
		"unknown kind":        {admission.InvalidResource, func(b *body) { b.Resources[0].Kind = "lock" }},
		"values on a lease":   {admission.InvalidResource, func(b *body) { b.Resources[2].NextValue = new(int64(1)) }},
		"half a counter":      {admission.InvalidResource, func(b *body) { b.Resources[1].ExpectedValue = nil }},
		"a counter standing":  {admission.InvalidResource, func(b *body) { *b.Resources[1].NextValue = 1 }},
		"a counter too high":  {admission.InvalidResource, func(b *body) { *b.Resources[1].NextValue = 1 << 32 }},
		"expired resource":    {admission.ExpiredResource, func(b *body) { b.Resources[0].ExpiresAt = b.AdmittedAt }},
		"a resource twice":    {admission.DuplicateResource, func(b *body) { b.Resources[2].ID = "a" }},
		"outlasts its status": {admission.ExpirationExceedsEvidence, func(b *body) { b.QualificationStatus.ExpiresAt-- }},
		"outlasts an input":   {admission.ExpirationExceedsEvidence, func(b *body) { b.Inputs[4].ValidUntil-- }},
		"outlasts a resource": {admission.ExpirationExceedsEvidence, func(b *body) { b.Resources[3].ExpiresAt-- }},
	} {
		b := richBody()
		test.edit(b)
		if _, err := b.Seal(); codeOf(err) != test.code {
			t.Errorf("%s: got %v, want %s", name, err, test.code)
		}
	}
}

func sealedJSON() string { return string(must(json.Marshal(must(richBody().Seal())))) }

func bodyJSON() string { return string(must(json.Marshal(must(richBody().Seal()).Body()))) }

func TestParseFormTakesEverySpelling(t *testing.T) {
	want := digestOfForm(richBody())
	for _, clean := range []string{bodyJSON(), sealedJSON()} {
		indented := string(must(jsontext.AppendFormat(nil, []byte(clean), jsontext.WithIndent("\t"))))
		wide := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(indented)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for name, text := range map[string]string{
			"clean":        clean,
			"BOM and CRLF": "\ufeff" + strings.ReplaceAll(indented, "\n", "\r\n"),
			"UTF-16":       string(wide),
			"exponent":     strings.Replace(clean, `"trust_epoch":20`, `"trust_epoch":2.0e1`, 1),
			"offset":       strings.ReplaceAll(clean, "12:00:00.000Z", "13:30:00.000999+01:30"),
			"no version":   strings.Replace(clean, `"@version":"`+admission.SnapshotFormat+`",`, "", 1),
		} {
			form, err := admission.ParseForm([]byte(text))
			_, sealed := form.(*admission.Snapshot)
			if err != nil || digestOfForm(form) != want || sealed != (clean == sealedJSON()) {
				t.Errorf("%s: %T, %v", name, form, err)
			}
		}
	}
}

func TestParseFormIsClosed(t *testing.T) {
	for _, test := range []struct {
		old, replacement string
		code             reason.Code
	}{
		{`{"body":`, `{"note":1,"body":`, admission.InvalidSnapshot},
		{sealedJSON(), sealedJSON() + `{}`, admission.InvalidSnapshot},
		{`"caid":`, `"note":1,"caid":`, admission.InvalidSnapshot},
		{`"trust_epoch":20`, `"trust_epoch":20,"trust_epoch":20`, admission.InvalidSnapshot},
		{`"trust_epoch":20`, `"Trust_epoch":20`, admission.InvalidSnapshot},
		{`,"trust_epoch":20`, ``, admission.InvalidSnapshot},
		{`"trust_epoch":20`, `"trust_epoch":null`, admission.InvalidSnapshot},
		{`SNAPSHOT-v2`, `SNAPSHOT-v3`, admission.InvalidSnapshot},
		{admission.SnapshotFormat, ``, admission.InvalidSnapshot},
		{`"trust_epoch":20`, `"trust_epoch":21`, admission.SnapshotDigestMismatch},
		{`"trust_epoch":20`, `"trust_epoch":20.5`, admission.InvalidInteger},
		{`"trust_epoch":20`, `"trust_epoch":"20"`, admission.InvalidInteger},
		{`"trust_epoch":20`, `"trust_epoch":9007199254740992`, admission.InvalidInteger},
		{`"admitted_at":"2027-03-01`, `"admitted_at":"2027-02-30`, admission.InvalidInstant},
		{`"admitted_at":"2027-03-01T12`, `"admitted_at":"2027-02-28T24`, admission.InvalidInstant},
		{`"action_digest":"sha256:`, `"action_digest":"SHA256:`, admission.InvalidDigest},
		{`"assignment_digest":"` + digest("assignment").String() + `"`, `"assignment_digest":["` + digest("assignment").String() + `"]`, admission.InvalidDigest},
		{`"admission_id":"rich"`, `"admission_id":7`, admission.InvalidIdentifier},
		{`"inputs":[{`, `"inputs":[{"note":1,`, admission.InvalidInput},
		{`"inputs":[{`, `"inputs":[null,{`, admission.InvalidInputs},
		{`"artifact_type":"rich",`, ``, admission.InvalidInput},
		{`"kind":"external_lease"`, `"kind":"external_lease","note":1`, admission.InvalidResource},
		{`"kind":"external_lease"`, `"kind":"external_lease","next_value":null`, admission.InvalidResource},
		{`"provider":{`, `"provider":{"region":"eu",`, admission.InvalidProvider},
		{`"candidate_custody":{`, `"candidate_custody":{"note":1,`, admission.InvalidCustody},
		{`,"sequence":0`, ``, admission.InvalidStatusBinding},
		{`"remedy_for":{`, `"remedy_for":{"note":1,`, admission.InvalidRelation},
		{`"test_result_payload_digests":[`, `"test_result_payload_digests":[null,`, admission.InvalidDigestList},
		{`{"body":`, strings.Repeat(" ", admission.MaxSnapshotSize) + `{"body":`, reason.LimitExceeded},
	} {
		if _, err := admission.ParseForm([]byte(strings.Replace(sealedJSON(), test.old, test.replacement, 1))); codeOf(err) != test.code {
			t.Errorf("%.60s: got %q (%v), want %s", test.replacement, codeOf(err), err, test.code)
		}
	}
}

func TestTheLargestSnapshotIsAdmitted(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		long := func(i int) string { return fmt.Sprintf("%0512d", i) }
		request, b := requestFor(s, "build", long(0), start)
		for len(b.Inputs) < admission.MaxInputs {
			in := *b.Input(admission.RoleTestResult)
			in.Subject = long(len(b.Inputs))
			b.Inputs = append(b.Inputs, in)
		}
		for len(b.Resources) < admission.MaxResources {
			b.Resources = append(b.Resources, resource(admission.KindCapability, long(len(b.Resources)), b))
		}
		w.want(admission.InvalidResources, failure(w.Reserve(w.ctx, request)))
		b.Resources = b.Resources[1:]
		g := must(w.Begin(w.ctx, must(w.Reserve(w.ctx, request)).Claim))
		stored := must(w.Snapshot(w.ctx, g.Record.SnapshotDigest))
		if digestOfForm(must(admission.ParseForm(must(json.Marshal(stored))))) != g.Snapshot.Digest() {
			w.Error("the stored snapshot is not the one that was admitted")
		}
	})
}

func FuzzParseForm(f *testing.F) {
	f.Add([]byte(bodyJSON()))
	f.Add([]byte(sealedJSON()))
	f.Add([]byte(`{"inputs":[null],"remedy_for":{"caid":null}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		form, err := admission.ParseForm(data)
		if err != nil {
			if !reason.IsRefusal(err) {
				t.Fatalf("not a refusal: %v", err)
			}
			return
		}
		snapshot, sealed := form.(*admission.Snapshot)
		if !sealed {
			snapshot = must(form.(*admission.Body).Seal())
		}
		written := must(snapshot.MarshalJSON())
		if !bytes.Equal(written, must(strictjson.Canonical(jsontext.Value(written)))) {
			t.Fatalf("not canonical: %s", written)
		}
		if digestOfForm(must(admission.ParseForm(written))) != snapshot.Digest() {
			t.Fatal("reading it again gave another digest")
		}
	})
}
