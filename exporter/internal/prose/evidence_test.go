package prose

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
)

func TestEveryFactHasWords(t *testing.T) {
	for name, fact := range diagnose.Facts {
		if name == "recorded" {
			continue
		}
		if text := clause(fact, "step"); text == "" || strings.Contains(text, "%!") {
			t.Errorf("%s reads %q", name, text)
		}
	}
}

// A type or a constant that is only declared would be dropped from digests, or shown as nothing.
func TestVocabularyIsComplete(t *testing.T) {
	var nodes []ast.Node
	names, _ := filepath.Glob("../../../diagnose/evidence*.go") // The pattern is sound.
	for _, name := range append(names, "../../../diagnose/advice.go") {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		nodes = slices.AppendSeq(nodes, ast.Preorder(file))
	}
	known := map[string]bool{"Trend": true, "ProcessName": true, "Advice": true}
	for _, fact := range diagnose.Facts {
		known[reflect.TypeOf(fact).Name()] = true
	}
	declared := 0
	for _, node := range nodes {
		switch spec := node.(type) {
		case *ast.TypeSpec:
			if _, isStruct := spec.Type.(*ast.StructType); isStruct && !known[spec.Name.Name] {
				t.Errorf("%s is not in diagnose.Facts", spec.Name)
			}
		case *ast.ValueSpec:
			if typ, ok := spec.Type.(*ast.Ident); ok && typ.Name == "Remedy" {
				declared++
				if remedies[diagnose.Remedy(strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`))] == "" {
					t.Errorf("%s has no wording", spec.Names[0])
				}
			}
		}
	}
	if declared != len(remedies) {
		t.Errorf("%d remedies are declared, and %d have a wording", declared, len(remedies))
	}
}
