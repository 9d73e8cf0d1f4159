//! Lists functions with syn. Those in a macro's tokens, which syn does not parse, are optional.
use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::{spanned::Spanned, visit, visit::Visit};

struct Functions(Vec<String>);

impl Functions {
    fn add_function(&mut self, header: Span, body: Span, is_required: bool) {
        let (first_line, body_line, end_line) = (header.start().line, body.start().line, body.end().line);
        self.0.push(format!("[{first_line},{body_line},{end_line},{is_required}]"));
    }

    fn scan_tokens(&mut self, tokens: TokenStream) {
        let mut header = None;
        for token in tokens {
            match token {
                TokenTree::Ident(word) if word == "fn" => header = header.or(Some(word.span())),
                TokenTree::Punct(symbol) if symbol.as_char() == ';' => header = None,
                TokenTree::Group(group) => {
                    if let Some(span) = header.take_if(|_| group.delimiter() == Delimiter::Brace) {
                        self.add_function(span, group.span(), false);
                    }
                    self.scan_tokens(group.stream());
                }
                _ => {}
            }
        }
    }
}

impl<'ast> Visit<'ast> for Functions {
    fn visit_item_fn(&mut self, node: &'ast syn::ItemFn) {
        self.add_function(node.span(), node.block.span(), true);
        visit::visit_item_fn(self, node);
    }

    fn visit_impl_item_method(&mut self, node: &'ast syn::ImplItemMethod) {
        self.add_function(node.span(), node.block.span(), true);
        visit::visit_impl_item_method(self, node);
    }

    fn visit_trait_item_method(&mut self, node: &'ast syn::TraitItemMethod) {
        if let Some(body) = &node.default {
            self.add_function(node.span(), body.span(), true);
        }
        visit::visit_trait_item_method(self, node);
    }

    fn visit_expr_closure(&mut self, node: &'ast syn::ExprClosure) {
        self.add_function(node.span(), node.body.span(), false);
        visit::visit_expr_closure(self, node);
    }

    fn visit_macro(&mut self, node: &'ast syn::Macro) {
        self.scan_tokens(node.tokens.clone());
    }
}

fn main() {
    for path in std::io::stdin().lines() {
        let text = std::fs::read_to_string(path.unwrap()).ok();
        match text.and_then(|text| syn::parse_file(&text).ok()) {
            Some(file) => {
                let mut functions = Functions(Vec::new());
                functions.visit_file(&file);
                println!("[{}]", functions.0.join(","));
            }
            None => println!("null"),
        }
    }
}
