package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/predicate"
)

// The interop matrix runs the real peers in both directions. Every signature is also checked against
// changed bytes, so no cell can pass for want of checking.

var (
	cosigns = []string{"cosign2", "cosign3"}
	// opensslKeys and sshKeys are the arguments that make each type of key.
	opensslKeys = map[string]string{
		"p256":    "-algorithm EC -pkeyopt ec_paramgen_curve:P-256",
		"p384":    "-algorithm EC -pkeyopt ec_paramgen_curve:P-384",
		"rsa":     "-algorithm RSA -pkeyopt rsa_keygen_bits:2048",
		"ed25519": "-algorithm ED25519",
	}
	sshKeys = map[string]string{"p256": "-t ecdsa -b 256", "p384": "-t ecdsa -b 384", "rsa": "-t rsa -b 2048", "ed25519": "-t ed25519"}
)

// A desk is a folder with a packed bundle, and a shell with no network.
type desk struct {
	t   *testing.T
	dir string
	env []string
}

func newDesk(t *testing.T, peers ...string) *desk {
	t.Parallel()
	for _, peer := range peers {
		testenv.Peer(t, peer)
	}
	dir := t.TempDir()
	d := &desk{t, dir, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "COSIGN_PASSWORD=secret", "TYPE=" + predicate.Type, "GORACE=" + promptExit,
		"EXAMPLE=" + filepath.Join(testenv.Root(t), "examples", "library-renewals"),
	}}
	d.run(`echo '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}' > tr.json
		echo '{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json"}' > sc.json
		echo notes > notes
		fluxseal pack "$EXAMPLE" -o good --name "it's" && fluxseal pack "$EXAMPLE" -o other --name "it's" --exclude data
		cp good/* . && cp "it's.flux-manifest.json" flux-manifest.json && cp "it's.flux.tgz" a.tgz && cp "it's.attestation.json" statement.json`)
	return d
}

func (d *desk) command(script string) *exec.Cmd {
	argv := testenv.Offline("sh", "-ec", script)
	cmd := exec.CommandContext(d.t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = d.dir, d.env
	return cmd
}

func (d *desk) run(script string) []byte {
	d.t.Helper()
	var stderr strings.Builder
	cmd := d.command(script)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s\n%v\n%s%s", script, err, stdout, &stderr)
	}
	return stdout
}

// checks wants a command to pass, and to fail once the archive and the plain file are others.
// A check by fluxseal must fail with the status of a refusal.
func (d *desk) checks(command string) {
	d.t.Helper()
	d.run(command)
	d.run(`cp other/*.tgz a.tgz; echo other > notes`)
	cmd := d.command(command)
	if out, err := cmd.CombinedOutput(); err == nil || strings.HasPrefix(command, "fluxseal") && cmd.ProcessState.ExitCode() != 1 {
		d.t.Errorf("%s\non other bytes: %v\n%s", command, err, out)
	}
	d.run(`cp good/*.tgz a.tgz; echo notes > notes`)
}

// peersCheck signs with fluxseal, and runs each stock command that it prints.
func (d *desk) peersCheck(signing string, wantCommands int) {
	d.t.Helper()
	var result struct {
		Signatures []signedFile `json:"signatures"`
	}
	if err := json.Unmarshal(d.run("fluxseal "+signing+" --no-ledger --json"), &result); err != nil || len(result.Signatures) != wantCommands {
		d.t.Fatalf("%s: got %+v, %v; want %d signatures", signing, result, err, wantCommands)
	}
	for _, signature := range result.Signatures {
		if !strings.Contains(signature.CheckWith, "cosign verify") {
			d.checks(signature.CheckWith)
			continue
		}
		for _, cosign := range cosigns {
			d.cosignChecks(cosign, strings.Replace(signature.CheckWith, "cosign verify", cosign+" verify", 1))
		}
	}
}

func (d *desk) cosignChecks(cosign, command string) {
	d.t.Helper()
	// Without a trusted root, cosign 2 tries to fetch the public one before it does without.
	if cosign == "cosign2" && !strings.Contains(command, "--trusted-root") && !testenv.CanGoOffline() {
		d.t.Logf("not run, for want of a way to cut the network: %s", command)
		return
	}
	d.checks(command)
}

func (d *desk) trust(flags string) {
	d.t.Helper()
	d.run("rm -f policy.yaml; fluxseal policy init policy.yaml --name interop; fluxseal policy add policy.yaml --id peer --no-ledger " + flags)
}

const (
	verifyArchive = "fluxseal verify a.tgz --policy policy.yaml --no-ledger"
	verifyBlob    = "fluxseal verify-blob notes --key k.pub --no-ledger"
)

// weCheck runs a peer's signing command, which writes to the file "sig".
func (d *desk) weCheck(signing string) {
	d.t.Helper()
	d.run("rm -f sig; " + signing)
	if strings.Contains(signing, "notes") {
		d.checks(verifyBlob + " --signature sig")
	} else {
		d.checks(verifyArchive + " --signature sig")
	}
}

func (d *desk) startAgent() {
	agent := exec.CommandContext(d.t.Context(), testenv.Peer(d.t, "ssh-agent"), "-D", "-a", "s")
	agent.Dir = d.dir
	stdout, err := agent.StdoutPipe()
	if err == nil {
		err = agent.Start()
	}
	if err == nil {
		d.t.Cleanup(func() { _ = agent.Wait() })          // The end of the test kills it.
		_, err = bufio.NewReader(stdout).ReadString('\n') // It speaks once it listens.
	}
	if err != nil {
		d.t.Fatal(err)
	}
	// The path is relative, since a socket's must be short.
	d.env = append(d.env, "SSH_AUTH_SOCK=s")
}

func TestInteropPeersCheckKeyFiles(t *testing.T) {
	for kind, arguments := range opensslKeys {
		t.Run(kind, func(t *testing.T) {
			d := newDesk(t, "openssl", "ssh-keygen", "cosign2", "cosign3")
			d.run("openssl genpkey " + arguments + " -aes-256-cbc -pass env:COSIGN_PASSWORD -out k; fluxseal key show k --format pem > k.pub")
			d.peersCheck("sign a.tgz --key k --format sigstore --format ssh --format raw", 4)
			for _, format := range []string{"sigstore", "legacy"} {
				d.peersCheck("sign-blob notes --key k -o sig --format "+format, 1)
			}
			d.peersCheck("sign-blob notes --key k -o sig --format raw", 1)
			d.run("fluxseal sign-blob statement.json --key k -o envelope.json --format dsse --no-ledger")
			for _, cosign := range cosigns {
				d.cosignChecks(cosign, cosign+" verify-blob --key k.pub --insecure-ignore-tlog --signature sig notes")
				d.cosignChecks(cosign, cosign+" verify-blob-attestation --key k.pub --insecure-ignore-tlog --type $TYPE --signature envelope.json a.tgz")
			}
		})
	}
}

func TestInteropOpenSSL(t *testing.T) {
	for kind, arguments := range opensslKeys {
		t.Run(kind, func(t *testing.T) {
			d := newDesk(t, "openssl")
			d.run("openssl genpkey " + arguments + " -out k; openssl pkey -in k -pubout -out k.pub")
			d.trust("--key k.pub")
			signing := "openssl dgst -sha256 -sign k -out sig "
			if kind == "ed25519" {
				signing = "openssl pkeyutl -sign -rawin -inkey k -out sig -in "
			} else {
				d.run("openssl pkey -in k -traditional -aes128 -passout env:COSIGN_PASSWORD -out old; fluxseal key show old --format pem | cmp - k.pub")
			}
			for _, file := range []string{"notes", "a.tgz", "statement.json", "flux-manifest.json"} {
				d.weCheck(signing + file)
			}
			d.run("mv sig flux-manifest.sig")
			d.checks(verifyArchive)
			if kind == "p384" {
				d.weCheck("openssl dgst -sha384 -sign k -out sig a.tgz")
			}
		})
	}
}

func TestInteropSSH(t *testing.T) {
	for kind, arguments := range sshKeys {
		t.Run(kind, func(t *testing.T) {
			d := newDesk(t, "ssh-keygen", "ssh-add", "openssl", "cosign2", "cosign3")
			d.run("ssh-keygen -q -N '' -f k " + arguments + "; ssh-keygen -q -N '' -f ca " + arguments + "; ssh-keygen -q -s ca -I rel -n rel@example.com -V -1h:+1h k.pub")
			d.trust("--key k.pub")
			for _, file := range []string{"notes", "a.tgz", "statement.json"} {
				d.weCheck("ssh-keygen -Y sign -n flux -f k < " + file + " > sig")
			}
			d.weCheck("ssh-keygen -Y sign -n flux -f k -O hashalg=sha256 < a.tgz > sig")
			d.run("ssh-keygen -Y sign -n flux -f k flux-manifest.json")
			d.checks(verifyArchive)
			d.trust("--authority ca.pub --principal rel@example.com")
			d.weCheck("ssh-keygen -Y sign -n flux -f k-cert.pub < flux-manifest.json > sig")

			d.run(`cp k locked; ssh-keygen -q -p -a 1 -N "$COSIGN_PASSWORD" -f locked`)
			d.peersCheck("sign-blob notes --key locked -o sig", 1)
			d.peersCheck("sign-blob notes --key k-cert.pub -o sig", 1)

			d.startAgent()
			d.run("ssh-add -q k; rm k")
			d.peersCheck("sign a.tgz --key k.pub", 3)
			d.peersCheck("sign-blob notes --key k.pub -o sig --format raw", 1)
			d.peersCheck("sign-blob notes --key k.pub -o sig --format sigstore", 1)
			d.weCheck("fluxseal sign-blob a.tgz --key k-cert.pub -o sig --no-ledger")
		})
	}
}

func TestInteropCosignSigns(t *testing.T) {
	for _, cosign := range cosigns {
		bundle, legacy := " --key k.key --tlog-upload=false --new-bundle-format ", " --key k.key --tlog-upload=false "
		if cosign == "cosign3" {
			bundle, legacy = " --key k.key --signing-config sc.json --trusted-root tr.json ", legacy+"--use-signing-config=false --new-bundle-format=false "
		}
		for kind := range opensslKeys {
			t.Run(cosign+"/"+kind, func(t *testing.T) {
				d := newDesk(t, cosign)
				d.run("fluxseal key generate k.key --type " + kind + "; mv k.key.pub k.pub")
				d.trust("--key k.pub")
				// FLUX's documented command, which nests the Statement. With Ed25519, it is prehashed.
				d.weCheck(cosign + " attest-blob" + legacy + "--predicate statement.json --type $TYPE --bundle sig --output-signature envelope.json a.tgz")
				d.checks(verifyArchive + " --signature envelope.json")
				if kind == "ed25519" {
					return // cosign can sign nothing else with it.
				}
				d.weCheck(cosign + " attest-blob" + bundle + "--statement statement.json --bundle sig a.tgz")
				d.weCheck(cosign + " sign-blob" + bundle + "--bundle sig a.tgz")
				d.weCheck(cosign + " sign-blob" + legacy + "--bundle sig --output-signature flux-manifest.sig flux-manifest.json")
				d.checks(verifyArchive)
				if kind == "p256" {
					d.weCheck(cosign + " attest-blob" + bundle + "--predicate statement.json --type $TYPE --bundle sig a.tgz")
					d.run(cosign + " generate-key-pair --output-key-prefix theirs")
					d.peersCheck("sign a.tgz --key theirs.key", 1)
				}
			})
		}
	}
}

func TestInteropPastCosignsSizeLimit(t *testing.T) {
	d := newDesk(t, "openssl", "cosign2", "cosign3")
	d.run(`cp -r "$EXAMPLE" large; chmod -R u+w large; openssl rand -out large/noise.bin 135000000
		fluxseal pack large -o good --name "it's"; rm -r large; cp good/*.tgz a.tgz
		openssl genpkey ` + opensslKeys["p256"] + ` -out k`)
	d.peersCheck("sign a.tgz --key k", 1)
}

// pluginScript is a sigstore-kms-* plugin that keeps its key in the file k.
const pluginScript = `#!/bin/sh
case $2 in
*'"keyResourceID":"denied"'*) echo '{"errorMessage":"access denied"}'; exit 1 ;;
*'"keyResourceID":"mute"'*) echo '{}' ;;
*'"methodName":"publicKey"'*) echo "{\"publicKey\":{\"publicKeyPEM\":\"$(openssl pkey -in k -pubout | openssl base64 -A)\"}}" ;;
*'"digest":"'*)
	digest=${2#*'"digest":"'}
	echo "{\"signMessage\":{\"signature\":\"$(echo "${digest%%'"'*}" | openssl base64 -d | openssl pkeyutl -sign -inkey k -pkeyopt digest:sha256 | openssl base64 -A)\"}}" ;;
*) echo "{\"signMessage\":{\"signature\":\"$(openssl dgst -sha256 -sign k | openssl base64 -A)\"}}" ;;
esac
`

func TestInteropPlugin(t *testing.T) {
	for _, kind := range []string{"p256", "rsa"} {
		t.Run(kind, func(t *testing.T) {
			d := newDesk(t, "openssl", "ssh-keygen", "cosign2", "cosign3")
			d.env = slices.Concat(d.env, []string{"PATH=" + d.dir + string(os.PathListSeparator) + os.Getenv("PATH"), "SCRIPT=" + pluginScript})
			d.run(`printf %s "$SCRIPT" > sigstore-kms-test; chmod +x sigstore-kms-test; openssl genpkey ` + opensslKeys[kind] + ` -out k`)
			d.peersCheck("sign a.tgz --key test://key --format sigstore,ssh,raw", 4)
			d.run(`dd if=/dev/zero of=large bs=1024 seek=40000 count=1
				fluxseal sign-blob large --key test://key --format raw -o sig --no-ledger
				openssl dgst -sha256 -prverify k -signature sig large
				fluxseal key show test://denied --json | grep '"signer_unavailable".*access denied'
				fluxseal key show test://mute --json | grep '"signer_unavailable"'`)
		})
	}
}
