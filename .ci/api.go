//go:build ignore

// This program prints the exported API of the packages named, as Go declarations
// without bodies. Each package follows a line "-- IMPORT_PATH". See .ci/api.
package main

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	packages := importer.ForCompiler(token.NewFileSet(), "gc", exportData)
	for _, path := range os.Args[1:] {
		pkg, err := packages.Import(path)
		if err != nil {
			log.Fatal(err)
		}
		p := printer{pkg: pkg, imports: map[string]bool{}}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				p.declare(pkg.Scope().Lookup(name))
			}
		}
		fmt.Printf("-- %s\npackage %s\n", path, pkg.Name())
		for _, path := range slices.Sorted(maps.Keys(p.imports)) {
			fmt.Printf("import %q\n", path)
		}
		fmt.Print(&p.body)
	}
}

func exportData(path string) (io.ReadCloser, error) {
	list := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path)
	list.Stderr = os.Stderr
	file, err := list.Output()
	if err != nil {
		return nil, err
	}
	return os.Open(string(bytes.TrimSpace(file)))
}

type printer struct {
	pkg     *types.Package
	imports map[string]bool
	body    strings.Builder
}

func (p *printer) line(format string, args ...any) { fmt.Fprintf(&p.body, format+"\n", args...) }

func (p *printer) qualify(other *types.Package) string {
	if other == p.pkg {
		return ""
	}
	p.imports[other.Path()] = true
	return other.Name()
}

func (p *printer) spell(t types.Type) string { return types.TypeString(t, p.qualify) }

// signature leaves out the parameters' names, which are no part of the API.
func (p *printer) signature(function types.Object) string {
	unnamed := func(list *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range list.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	s := function.Type().(*types.Signature)
	s = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	return strings.TrimPrefix(p.spell(s), "func")
}

func (p *printer) declare(object types.Object) {
	named, isNamed := object.Type().(*types.Named)
	switch object := object.(type) {
	case *types.Const:
		if kind := p.spell(object.Type()); strings.HasPrefix(kind, "untyped") {
			p.line("const %s = %s", object.Name(), object.Val().ExactString())
		} else {
			p.line("const %s %s = %s", object.Name(), kind, object.Val().ExactString())
		}
		return
	case *types.Func:
		p.line("func %s%s", object.Name(), p.signature(object))
		return
	case *types.TypeName:
		if isNamed {
			p.declareType(named)
			return
		}
	}
	p.line("%s", types.ObjectString(object, p.qualify))
}

func (p *printer) declareType(t *types.Named) {
	name := t.Obj().Name()
	if fields, ok := t.Underlying().(*types.Struct); ok {
		p.declareStruct(name, fields)
	} else {
		p.line("type %s %s", name, p.spell(t.Underlying()))
	}
	// Whole method sets, since what a method is promoted from may be unexported.
	ofValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		receiver, m := name, method.Obj()
		if ofValue.Lookup(m.Pkg(), m.Name()) == nil {
			receiver = "*" + name
		}
		if m.Exported() {
			p.line("func (%s) %s%s", receiver, m.Name(), p.signature(m))
		}
	}
}

func (p *printer) declareStruct(name string, fields *types.Struct) {
	p.line("type %s struct {", name)
	hidden := false
	for field := range fields.Fields() {
		switch {
		case !field.Exported():
			hidden = true
		case field.Embedded():
			p.line("\t%s", p.spell(field.Type()))
		default:
			p.line("\t%s %s", field.Name(), p.spell(field.Type()))
		}
	}
	if hidden { // those fields are free to change, so == is not promised
		p.line("\t_ [0]func() // unexported fields")
	}
	p.line("}")
}
