package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// goAPI describes the exported names of some packages as a program outside the
// module sees them, with a line for each thing that it may rely on. It leaves
// out the names of parameters and of internal types, which no such program can write.
func goAPI(t *testing.T, dirs ...string) (lines []string) {
	api := publicTypes{}
	var objects []types.Object
	packages := importer.ForCompiler(token.NewFileSet(), "gc", exportData)
	for _, dir := range dirs {
		pkg, err := packages.Import(module + dir)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
				if _, ok := object.(*types.TypeName); ok {
					api[types.Unalias(object.Type())] = dir + "." + name
				}
			}
		}
	}
	for _, object := range objects {
		name := object.Pkg().Name() + "." + object.Name()
		switch object := object.(type) {
		case *types.TypeName:
			lines = append(lines, api.describeType(name, types.Unalias(object.Type()))...)
		case *types.Const:
			lines = append(lines, fmt.Sprintf("%s const %s = %s", name, api.format(object.Type()), object.Val().ExactString()))
		case *types.Var:
			lines = append(lines, name+" var "+api.format(object.Type()))
		case *types.Func:
			lines = append(lines, name+" "+api.format(object.Type()))
		}
	}
	return lines
}

// exportData opens a compiled package. The race detector's build is the one that make test has cached.
func exportData(path string) (io.ReadCloser, error) {
	list := exec.Command("go", "list", "-race", "-export", "-f", "{{.Export}}", path) //nolint:noctx // The importer passes none.
	list.Stderr = os.Stderr
	file, err := list.Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

// publicTypes has the name under which each type is exported, which may be an alias.
type publicTypes map[types.Type]string

func (api publicTypes) describeType(name string, t types.Type) (lines []string) {
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, name+" struct")
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" field "+api.format(field.Type()))
			}
		}
	case *types.Interface:
		lines = append(lines, name+" "+describeInterface(underlying))
	default:
		lines = append(lines, name+" type "+api.format(underlying))
	}
	if types.Comparable(t) && hasOnlyExportedFields(t) {
		lines = append(lines, name+" comparable")
	}
	for receiver, t := range map[string]types.Type{name: t, "(*" + name + ")": types.NewPointer(t)} {
		for method := range types.NewMethodSet(t).Methods() {
			if method.Obj().Exported() {
				lines = append(lines, receiver+"."+method.Obj().Name()+" "+api.format(method.Type()))
			}
		}
		for other, otherName := range api {
			if wanted, ok := other.Underlying().(*types.Interface); ok && other != t && types.Implements(t, wanted) {
				lines = append(lines, receiver+" implements "+otherName)
			}
		}
	}
	return lines
}

// describeInterface counts the methods of an interface that other programs can
// implement, because one more would break them.
func describeInterface(i *types.Interface) string {
	for method := range i.Methods() {
		if !method.Exported() {
			return "interface"
		}
	}
	return fmt.Sprintf("interface of %d methods", i.NumMethods())
}

// hasOnlyExportedFields tells plain values, which programs compare, from handles such as a Server.
func hasOnlyExportedFields(t types.Type) bool {
	if s, ok := t.Underlying().(*types.Struct); ok {
		for field := range s.Fields() {
			if !field.Exported() {
				return false
			}
		}
	}
	return true
}

func (api publicTypes) format(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Pointer:
		return "*" + api.format(t.Elem())
	case *types.Slice:
		return "[]" + api.format(t.Elem())
	case *types.Map:
		return "map[" + api.format(t.Key()) + "]" + api.format(t.Elem())
	case *types.Signature:
		var params, results []string
		for param := range t.Params().Variables() {
			params = append(params, api.format(param.Type()))
		}
		if last := len(params) - 1; t.Variadic() {
			params[last] = "..." + strings.TrimPrefix(params[last], "[]")
		}
		for result := range t.Results().Variables() {
			results = append(results, api.format(result.Type()))
		}
		return strings.TrimSuffix("func("+strings.Join(params, ", ")+") ("+strings.Join(results, ", ")+")", " ()")
	case *types.Named:
		return api.formatNamed(t)
	default:
		return t.String()
	}
}

func (api publicTypes) formatNamed(t *types.Named) string {
	if name, ok := api[t]; ok {
		return name
	}
	name := t.Obj().Name()
	if pkg := t.Obj().Pkg(); pkg != nil {
		if strings.HasPrefix(pkg.Path(), module+"internal/") {
			return "<internal>"
		}
		name = pkg.Path() + "." + name
	}
	var args []string
	for arg := range t.TypeArgs().Types() {
		args = append(args, api.format(arg))
	}
	return strings.TrimSuffix(name+"["+strings.Join(args, ", ")+"]", "[]")
}
