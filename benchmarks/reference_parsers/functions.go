// Lists functions with go/ast.
package main

import (
	"bufio"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
)

func listFunctions(path string) [][]any {
	fileSet := token.NewFileSet()
	file, err := parser.ParseFile(fileSet, path, nil, parser.SkipObjectResolution)
	if err != nil {
		return nil
	}
	getLine := func(position token.Pos) int { return fileSet.PositionFor(position, false).Line }
	functions := [][]any{}
	ast.Inspect(file, func(node ast.Node) bool {
		var body *ast.BlockStmt
		switch function := node.(type) {
		case *ast.FuncDecl:
			body = function.Body
		case *ast.FuncLit:
			body = function.Body
		}
		if body != nil {
			functions = append(functions, []any{getLine(node.Pos()), getLine(body.Lbrace), getLine(body.Rbrace), true})
		}
		return true
	})
	return functions
}

func main() {
	encoder := json.NewEncoder(os.Stdout)
	for scanner := bufio.NewScanner(os.Stdin); scanner.Scan(); {
		encoder.Encode(listFunctions(scanner.Text()))
	}
}
