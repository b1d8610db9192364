//! Finds paths and lint levels in tokens. Tokens, unlike a syntax tree, include what is written
//! inside macros.

use std::fmt;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

#[derive(Clone)]
pub struct Place {
    pub file: PathBuf,
    pub line: usize,
}

/// A path as it is written. `use a::{b, c as d}` gives two.
pub struct Mention {
    pub segments: Vec<String>,
    /// The name that a `use` gives it, which is `*` for a glob.
    pub imported_as: Option<String>,
    /// Whether that `use` has a `pub`.
    pub is_reexport: bool,
    pub place: Place,
}

#[derive(Default)]
pub struct Found {
    pub mentions: Vec<Mention>,
    /// Each `allow`, `expect` or `warn` of the `unsafe_code` lint.
    pub unsafe_permits: Vec<Place>,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file.display(), self.line)
    }
}

fn place_of(token: &TokenTree, file: &Path) -> Place {
    Place {
        file: file.to_owned(),
        line: token.span().start().line,
    }
}

impl Found {
    pub fn scan(&mut self, tokens: TokenStream, file: &Path) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        let mut is_public = false;
        while !rest.is_empty() {
            let follows_pub = std::mem::take(&mut is_public);
            rest = match rest {
                [word, after @ ..] if is_word(word, "pub") => {
                    is_public = true;
                    // The path in `pub(in crate::gres)` imports nothing.
                    match after {
                        [TokenTree::Group(scope), after @ ..] if is_visibility(scope) => after,
                        _ => after,
                    }
                }
                [word, after @ ..] if is_word(word, "use") => {
                    self.use_tree(after, Vec::new(), follows_pub, file)
                }
                [level, TokenTree::Group(lints), after @ ..] if permits_unsafe(level, lints) => {
                    self.unsafe_permits.push(place_of(level, file));
                    after
                }
                // A range, which a path may follow, and then a field or a method, which is no path.
                [dot, second, after @ ..] if is_punct(dot, '.') && is_punct(second, '.') => after,
                [dot, TokenTree::Ident(_), after @ ..] if is_punct(dot, '.') => after,
                [first @ TokenTree::Ident(_), ..] => {
                    let (segments, after) = split_path(rest);
                    self.mentions.push(Mention {
                        segments,
                        imported_as: None,
                        is_reexport: false,
                        place: place_of(first, file),
                    });
                    after
                }
                [TokenTree::Group(group), after @ ..] => {
                    self.scan(group.stream(), file);
                    after
                }
                _ => &rest[1..],
            };
        }
    }

    /// Reads what follows `use`, or one part of its braces, and returns the tokens after that.
    fn use_tree<'a>(
        &mut self,
        tokens: &'a [TokenTree],
        mut segments: Vec<String>,
        is_reexport: bool,
        file: &Path,
    ) -> &'a [TokenTree] {
        let (more, rest) = split_path(tokens);
        let last_segment = more.last().cloned();
        segments.extend(more);
        let (name, rest) = match (after_colons(rest).unwrap_or(rest), last_segment) {
            ([TokenTree::Group(braces), rest @ ..], _) => {
                let inside = Vec::from_iter(braces.stream());
                for part in inside.split(|token| is_punct(token, ',')) {
                    self.use_tree(part, segments.clone(), is_reexport, file);
                }
                return rest;
            }
            ([star, rest @ ..], _) if is_punct(star, '*') => ("*".to_owned(), rest),
            ([word, name, rest @ ..], _) if is_word(word, "as") => (name.to_string(), rest),
            (rest, Some(name)) => (name, rest),
            (rest, None) => return rest,
        };
        // `use a::b::{self}` is `use a::b`.
        if segments.len() > 1 && segments.ends_with(&["self".to_owned()]) {
            segments.pop();
        }
        let name = match (name.as_str(), segments.last()) {
            ("self", Some(module)) => module.clone(),
            _ => name,
        };
        self.mentions.push(Mention {
            segments,
            imported_as: Some(name),
            is_reexport,
            place: place_of(&tokens[0], file),
        });
        rest
    }
}

/// Splits `a::b::c` off the front.
fn split_path(tokens: &[TokenTree]) -> (Vec<String>, &[TokenTree]) {
    let [TokenTree::Ident(first), rest @ ..] = tokens else {
        return (Vec::new(), tokens);
    };
    let (mut segments, mut rest) = (vec![first.to_string()], rest);
    while let Some([TokenTree::Ident(segment), after @ ..]) = after_colons(rest) {
        segments.push(segment.to_string());
        rest = after;
    }
    (segments, rest)
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let [TokenTree::Punct(first), second, after @ ..] = tokens else {
        return None;
    };
    (first.as_char() == ':' && first.spacing() == Spacing::Joint && is_punct(second, ':'))
        .then_some(after)
}

fn is_visibility(group: &proc_macro2::Group) -> bool {
    let inside = Vec::from_iter(group.stream());
    group.delimiter() == Delimiter::Parenthesis
        && match &inside[..] {
            [only] => is_word(only, "crate") || is_word(only, "super"),
            [first, ..] => is_word(first, "in"),
            [] => false,
        }
}

fn permits_unsafe(level: &TokenTree, lints: &proc_macro2::Group) -> bool {
    let lowers = ["allow", "expect", "warn"].map(|word| is_word(level, word));
    let mut lints = lints.stream().into_iter();
    lowers.contains(&true) && lints.any(|lint| is_word(&lint, "unsafe_code"))
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(found) if found == word)
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(found) if found.as_char() == character)
}
