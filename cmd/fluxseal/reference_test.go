package main

import (
	"cmp"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite the reference pages")

const generatedFromHere = "<!-- The rest is made from the source: go test ./cmd/fluxseal -run Reference -update -->\n"

// checkPage holds the generated part of a page to want, or rewrites it.
func checkPage(t *testing.T, name, want string) {
	file := filepath.Join(testenv.Root(t), "docs", name)
	page, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	intro, got, _ := strings.Cut(string(page), generatedFromHere)
	if *update {
		if err := os.WriteFile(file, []byte(intro+generatedFromHere+want), 0o666); err != nil {
			t.Fatal(err)
		}
	} else if got != want {
		t.Errorf("docs/%s is out of date: run go test ./cmd/fluxseal -run Reference -update", name)
	}
}

func TestReferenceOfCommands(t *testing.T) {
	var index, sections strings.Builder
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			describe(child)
		}
		if cmd.Hidden || cmd.HasSubCommands() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "fluxseal ")
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("the help of %q shows no example of it", name)
		}
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s\n\n", name, cmd.UseLine())
		for _, part := range []string{cmp.Or(cmd.Long, cmd.Short+"."), cmd.LocalFlags().FlagUsagesWrapped(120)} {
			if part != "" {
				fmt.Fprintf(&sections, "%s\n\n", strings.TrimRight(part, "\n"))
			}
		}
		fmt.Fprintf(&sections, "Example:\n%s\n```\n", cmd.Example)
	}
	describe(new(app).rootCommand())
	checkPage(t, "commands.md", "\n| Command | |\n|---|---|\n"+index.String()+sections.String())
}

// sourceFiles parses the product's Go files, and gives them by the folder of their package.
func sourceFiles(t *testing.T) map[string][]*ast.File {
	root, files := os.DirFS(testenv.Root(t)), map[string][]*ast.File{}
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "internal/testenv/") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(testenv.Root(t), name), nil, parser.ParseComments)
		files[path.Dir(name)] = append(files[path.Dir(name)], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// reasonCodes returns the meaning of each code that a file declares, taken from its comment.
func reasonCodes(t *testing.T, file *ast.File) map[string]string {
	codes := map[string]string{}
	for node := range ast.Preorder(file) {
		if lone, ok := node.(*ast.GenDecl); ok && lone.Tok == token.CONST && !lone.Lparen.IsValid() {
			lone.Specs[0].(*ast.ValueSpec).Doc = lone.Doc
		}
		spec, ok := node.(*ast.ValueSpec)
		if !ok || len(spec.Values) != 1 || spec.Type == nil {
			continue
		}
		literal, ok := spec.Values[0].(*ast.BasicLit)
		if kind := types.ExprString(spec.Type); !ok || kind != "reason.Code" && file.Name.Name+"."+kind != "reason.Code" {
			continue
		}
		code, _ := strconv.Unquote(literal.Value)
		parts := regexp.MustCompile(`^` + spec.Names[0].Name + ` (?:is|means that|means) (.)(.*)`).FindStringSubmatch(strings.Join(strings.Fields(spec.Doc.Text()), " "))
		if parts == nil {
			t.Errorf(`the comment on the code %s must begin "%s is" or "%[2]s means"`, code, spec.Names[0])
			continue
		}
		codes[code] = strings.ToUpper(parts[1]) + parts[2]
	}
	return codes
}

func TestReferenceOfReasonCodes(t *testing.T) {
	topics := []struct{ title, folders string }{
		{"Any command", "reason"},
		{"Bundles", "predicate packer internal/archive internal/bundle internal/flux"},
		{"Verifying", "verifier"},
		{"Keys and signatures", "keys"},
		{"Policy", "policy"},
		{"Ledger and AGT evidence", "ledger ledger/agt"},
		{"Gate", "policy/agentgate"},
		{"Plans", "program/plan"},
		{"Admission", "program/admission"},
		{"Programs and reports", "program program/recorded"},
	}
	unlisted := sourceFiles(t)
	var page strings.Builder
	for _, topic := range topics {
		codes := map[string]string{}
		for folder := range strings.FieldsSeq(topic.folders) {
			for _, file := range unlisted[folder] {
				maps.Copy(codes, reasonCodes(t, file))
			}
			delete(unlisted, folder)
		}
		fmt.Fprintf(&page, "\n## %s\n\n| Code | Meaning |\n|---|---|\n", topic.title)
		for _, code := range slices.Sorted(maps.Keys(codes)) {
			fmt.Fprintf(&page, "| `%s` | %s |\n", code, codes[code])
		}
	}
	for folder, files := range unlisted {
		if slices.ContainsFunc(files, func(file *ast.File) bool { return len(reasonCodes(t, file)) > 0 }) {
			t.Errorf("the codes of %s belong to no topic", folder)
		}
	}
	checkPage(t, "reasons.md", page.String())
}

func TestImportsRunOneWay(t *testing.T) {
	order := []string{"reason", "predicate", "keys", "policy", "ledger", "verifier", "packer", "program", "cmd"}
	layer := func(folder string) int {
		top, _, _ := strings.Cut(folder, "/")
		return slices.Index(order, top)
	}
	for folder, files := range sourceFiles(t) {
		for _, file := range files {
			for _, spec := range file.Imports {
				imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/fluxseal/fluxseal/")
				if ours && layer(folder) >= 0 && layer(imported) > layer(folder) {
					t.Errorf("%s imports %s, which comes after it", folder, imported)
				}
			}
		}
	}
}
