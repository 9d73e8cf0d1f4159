import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.io.*;
import java.util.*;
import javax.tools.*;

/** Lists functions with javac. */
public class Functions {
    public static void main(String[] arguments) throws IOException {
        var compiler = ToolProvider.getSystemJavaCompiler();
        var fileManager = compiler.getStandardFileManager(null, null, null);
        var options = List.of("-proc:none", "--enable-preview", "--source", "" + Runtime.version().feature());
        for (String path : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            var diagnostics = new DiagnosticCollector<JavaFileObject>();
            var task = (JavacTask) compiler.getTask(null, fileManager, diagnostics, options, null, fileManager.getJavaFileObjects(path));
            var unit = task.parse().iterator().next();
            boolean hasError = diagnostics.getDiagnostics().stream().anyMatch(item -> item.getKind() == Diagnostic.Kind.ERROR);
            System.out.println(hasError ? null : listFunctions(unit, Trees.instance(task).getSourcePositions()));
        }
    }

    static List<List<Object>> listFunctions(CompilationUnitTree unit, SourcePositions positions) {
        var functions = new ArrayList<List<Object>>();
        var lines = unit.getLineMap();
        new TreeScanner<Void, Tree>() {
            @Override
            public Void scan(Tree node, Tree parent) {
                Tree body = node instanceof MethodTree method ? method.getBody()
                    : node instanceof LambdaExpressionTree lambda ? lambda.getBody()
                    : node instanceof BlockTree && parent instanceof ClassTree ? node : null;
                if (body != null) {
                    functions.add(List.of(
                        lines.getLineNumber(positions.getStartPosition(unit, node)),
                        lines.getLineNumber(positions.getStartPosition(unit, body)),
                        lines.getLineNumber(positions.getEndPosition(unit, node) - 1),
                        node instanceof MethodTree));
                }
                return super.scan(node, node);
            }
        }.scan(unit, null);
        return functions;
    }
}
