// Lists functions with the TypeScript compiler, or with Flow's parser for JavaScript.
const fs = require("fs");
const flow = require("flow-parser");
const ts = require("typescript");

function listTypeScriptFunctions(path, text) {
  const file = ts.createSourceFile(path, text, ts.ScriptTarget.Latest, true);
  if (file.parseDiagnostics.length) return null;
  const getLine = (offset) => file.getLineAndCharacterOfPosition(offset).line + 1;
  const functions = [];
  (function visit(node) {
    const isFunction = ts.isFunctionLike(node);
    if (node.body && (isFunction || ts.isClassStaticBlockDeclaration(node))) {
      const isBound = node.parent.initializer === node
        && (ts.isVariableDeclaration(node.parent) || ts.isPropertyAssignment(node.parent)
          || ts.isPropertyDeclaration(node.parent));
      functions.push([getLine(node.getStart()), getLine(node.body.getStart()), getLine(node.end),
        isFunction && (ts.isBlock(node.body) || isBound)]);
    }
    ts.forEachChild(node, visit);
  })(file);
  return functions;
}

function listJavaScriptFunctions(text) {
  let program;
  try {
    program = flow.parse(text, { flow: "all", enableExperimentalDecorators: true, throwOnParseErrors: true });
  } catch {
    return null;
  }
  const functions = [];
  (function visit(node, parent) {
    if (/^(Function(Declaration|Expression)|ArrowFunctionExpression|(Component|Hook)Declaration)$/.test(node.type) && node.body) {
      const isMethod = parent.type === "MethodDefinition" || parent.method || /^[gs]et$/.test(parent.kind);
      const isBound = /^(VariableDeclarator|Property|PropertyDefinition)$/.test(parent.type);
      functions.push([(isMethod ? parent : node).loc.start.line, node.body.loc.start.line, node.loc.end.line,
        node.body.type === "BlockStatement" || isBound]);
    } else if (node.type === "StaticBlock") {
      functions.push([node.loc.start.line, node.loc.start.line, node.loc.end.line, false]);
    }
    for (const child of Object.values({ ...node, parent: null }).flat()) if (child?.type) visit(child, node);
  })(program, null);
  return functions;
}

for (const path of fs.readFileSync(0, "utf8").split("\n").filter(Boolean)) {
  const text = fs.readFileSync(path, "utf8");
  console.log(JSON.stringify(/\.[mc]?tsx?$/.test(path) ? listTypeScriptFunctions(path, text) : listJavaScriptFunctions(text)));
}
