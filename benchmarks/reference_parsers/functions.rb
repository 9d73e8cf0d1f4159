# Lists functions with Prism.
require "json"
require "prism"

def collect_functions(node, parent, functions)
  location = node.location
  case node
  when Prism::DefNode
    functions << [location.start_line, location.start_line, location.end_line, true]
  when Prism::BlockNode, Prism::LambdaNode
    first_line = (node.is_a?(Prism::BlockNode) ? parent : node).location.start_line
    functions << [first_line, node.opening_loc.start_line, location.end_line, false]
  end
  node.compact_child_nodes.each { |child| collect_functions(child, node, functions) }
  functions
end

$stdin.each_line(chomp: true) do |path|
  result = Prism.parse_file(path)
  puts JSON.generate(result.success? ? collect_functions(result.value, nil, []) : nil)
end
