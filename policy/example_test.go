package policy_test

import (
	"fmt"
	"log"
	"time"

	"github.com/fluxseal/fluxseal/policy"
)

func ExamplePolicy_Edit() {
	p, err := policy.Parse([]byte(`version: 1
name: acme
serial: 1
keys:
  - id: release # on the build machine
    public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIE59rwXGfwWwZpDF2uoP40+RlIsicYFeQc6QU4HxAYG9
`))
	if err != nil {
		log.Fatal(err)
	}
	if p, err = p.Edit(func(d *policy.Draft) error { return d.Suspend("release") }); err != nil {
		log.Fatal(err)
	}
	release, _ := p.Key("release")
	fmt.Println(release.Check(policy.BundleSigner, time.Now()))
	fmt.Printf("%s", p.Bytes())
	// Output:
	// key "release" is suspended
	// version: 1
	// name: acme
	// serial: 2
	// keys:
	//   - id: release # on the build machine
	//     public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIE59rwXGfwWwZpDF2uoP40+RlIsicYFeQc6QU4HxAYG9
	//     status: SUSPENDED
}
