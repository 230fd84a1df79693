package flux

import (
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

const fixRunLock = "run 'fluxseal lock' on the bundle"

// A versionedRef is one place that asks for a Module as id@range.
type versionedRef struct {
	file     string
	at       *yaml11.Node
	module   *document
	versions string
}

// versionedRefs returns those that name a Module. Any other is reported as a broken reference.
func (b *bundle) versionedRefs() (refs []versionedRef) {
	for _, d := range b.documents {
		var list *yaml11.Node
		switch d.kind {
		case "Simulation":
			list = d.spec.Get("moduleRefs")
		case "VerticalPack":
			list = d.spec.Get("modules")
		}
		for item := range list.Items() {
			if id, versions, ok := strings.Cut(item.Str(), "@"); ok && b.byID[id] != nil && b.byID[id].kind == "Module" {
				refs = append(refs, versionedRef{d.file, item, b.byID[id], versions})
			}
		}
	}
	return refs
}

// lockable checks what must hold whatever the lockfile says, and returns each Module that can be locked.
func (b *bundle) lockable(refs []versionedRef) (modules []*document) {
	seen := map[*document]bool{}
	for _, ref := range refs {
		module, version := ref.module, ref.module.root.Get("version")
		if version != nil && !satisfies(version.Str(), ref.versions) {
			b.fail(ref.file, ref.at, "change the range (X.Y alone means exactly X.Y.0), or use a Module that meets it",
				"%s does not admit the Module's version %s", ref.at, version)
		} else if version != nil && strings.HasPrefix(ref.versions, "^0.") && !satisfies(version.Str(), "~"+ref.versions[1:]) {
			b.warn(ref.file, ref.at, "use ~ to stay within one minor version", "%s admits version %s in FLUX, which npm and Cargo would not", ref.at, version)
		}
		if seen[module] {
			continue
		}
		seen[module] = true
		if _, err := module.contentDigest(); err != nil {
			b.fail(module.file, module.root, "put it in quotes", "the Module cannot be locked, as it has no content digest: %v", err)
		} else if version == nil {
			b.fail(module.file, module.root, "add a top-level version, like 1.0.0", "the Module has no version, but %s asks for %s", ref.file, ref.at)
		} else {
			modules = append(modules, module)
		}
	}
	return modules
}

func (b *bundle) checkLock(files map[string][]byte) {
	refs := b.versionedRefs()
	if len(refs) == 0 {
		return
	}
	modules := b.lockable(refs)
	data, exists := files[LockName]
	if !exists {
		b.fail(refs[0].file, refs[0].at, fixRunLock, "%s has a version, so the bundle needs a %s", refs[0].at, LockName)
		return
	}
	file := yaml11.Load(LockName, data, &b.budget)
	b.errors.add(file.Errors...)
	b.warnings.add(file.Warnings...)
	if len(file.Errors) > 0 {
		return
	}
	if len(file.Documents) == 0 || file.Documents[0].Kind() != yaml11.Mapping {
		b.fail(LockName, nil, fixRunLock, "the lockfile must be a mapping with the member modules")
		return
	}
	lock := &file.Documents[0]
	if stated := lock.Get("lockVersion"); stated != nil && stated.Num() != 1 {
		b.warn(LockName, stated, "write lockVersion: 1", "lockVersion is %s, but the lockfile is read as version 1", stated)
	}
	entries := membersByName(lock.Get("modules"))
	for _, module := range modules {
		b.checkLockEntry(module, entries[module.id])
	}
}

func membersByName(mapping *yaml11.Node) map[string]*yaml11.Node {
	byName := make(map[string]*yaml11.Node, mapping.Len())
	for key, value := range mapping.Members() {
		byName[key.Str()] = value
	}
	return byName
}

func (b *bundle) checkLockEntry(module *document, entry *yaml11.Node) {
	id, version := module.root.Get("id"), module.root.Get("version")
	digest, _ := module.contentDigest()
	switch lockedVersion, lockedDigest := entry.Get("version"), entry.Get("digest"); {
	case lockedVersion == nil || lockedDigest == nil:
		b.fail(LockName, entry, fixRunLock, "modules has no entry with a version and a digest for %s", id)
	case lockedVersion.Str() != version.Str():
		b.fail(LockName, lockedVersion, fixRunLock, "%s is locked at version %s, but %s has version %s", id, lockedVersion, module.file, version)
	case lockedDigest.Str() != digest.String():
		b.fail(LockName, lockedDigest, "if the Module was meant to change, "+fixRunLock,
			"the locked digest is not that of the Module %s, which is %s", id, digest)
	}
}
