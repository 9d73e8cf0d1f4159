<?php
// Lists functions with PHP-Parser, which must be on the include path.
require 'PhpParser/autoload.php';

use PhpParser\Node;

$parser = new PhpParser\Parser\Php7(new PhpParser\Lexer\Emulative());
while ($path = rtrim((string) fgets(STDIN), "\n")) {
    try {
        $statements = $parser->parse(file_get_contents($path));
    } catch (PhpParser\Error) {
        echo "null\n";
        continue;
    }
    $functions = [];
    foreach ((new PhpParser\NodeFinder())->findInstanceOf($statements, Node\FunctionLike::class) as $node) {
        if ($node->getStmts() !== null) {
            $headerLine = ($node->name ?? $node)->getStartLine();
            $functions[] = [$node->getStartLine(), $headerLine, $node->getEndLine(), !$node instanceof Node\Expr\ArrowFunction];
        }
    }
    echo json_encode($functions), "\n";
}
