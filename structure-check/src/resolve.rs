//! Which module depends on which. A path leads, through any re-exports, to the module that
//! defines the thing that it names.

use std::collections::BTreeSet;

use crate::modules::{Crate, ModulePath};
use crate::scan::{Mention, Place};

const GLOB: &str = "*";

pub struct Dependency<'a> {
    pub from: &'a ModulePath,
    pub on: ModulePath,
    pub place: &'a Place,
}

/// Where a path ends.
enum Target {
    Module(ModulePath),
    ItemIn(ModulePath),
}

pub fn dependencies(source: &Crate) -> Vec<Dependency<'_>> {
    let mut all = Vec::new();
    for (from, module) in &source.modules {
        for mention in &module.found.mentions {
            for on in modules_used_by(source, from, mention) {
                let reexports_child = mention.is_reexport && on.starts_with(from);
                if on != *from && !reexports_child {
                    let place = &mention.place;
                    all.push(Dependency { from, on, place });
                }
            }
        }
    }
    all
}

fn modules_used_by(source: &Crate, from: &ModulePath, mention: &Mention) -> Vec<ModulePath> {
    let mut search = Search {
        source,
        following: BTreeSet::new(),
        sought_in_globs: BTreeSet::new(),
    };
    let is_glob = mention.imported_as.as_deref() == Some(GLOB);
    let targets = search.resolve(from, &mention.segments).into_iter();
    targets
        .filter_map(|target| match target {
            Target::ItemIn(module) => Some(module),
            Target::Module(module) if is_glob => Some(module),
            // Naming a module uses nothing in it. The paths that go through it are counted.
            Target::Module(_) => None,
        })
        .collect()
}

struct Search<'a> {
    source: &'a Crate,
    /// The imports that are being followed, by module and number, so that none leads to itself.
    following: BTreeSet<(ModulePath, usize)>,
    /// Globs often lead back and forth, so a module's are searched only once for a name.
    sought_in_globs: BTreeSet<(ModulePath, String)>,
}

impl Search<'_> {
    /// There are several targets where a name differs by `cfg`, and none for another crate's.
    fn resolve(&mut self, from: &[String], segments: &[String]) -> Vec<Target> {
        let Some((name, rest)) = segments.split_first() else {
            return vec![Target::Module(from.to_vec())];
        };
        match name.as_str() {
            "crate" => self.resolve_in(&[], rest),
            "self" => self.resolve_in(from, rest),
            "super" => self.resolve_in(&from[..from.len().saturating_sub(1)], rest),
            _ => self.look_up(from, name, rest),
        }
    }

    /// For a path that is known to lead into `module`. A name that is not found there is made by
    /// a macro, or imported there from another crate.
    fn resolve_in(&mut self, module: &[String], segments: &[String]) -> Vec<Target> {
        let targets = self.resolve(module, segments);
        if targets.is_empty() {
            return vec![Target::ItemIn(module.to_vec())];
        }
        targets
    }

    fn look_up(&mut self, path: &[String], name: &str, rest: &[String]) -> Vec<Target> {
        let child = [path, &[name.to_owned()]].concat();
        let has_child = self.source.modules.contains_key(&child);
        // A function or a macro may have the same name as a module, and only ends a path.
        if has_child && !rest.is_empty() {
            return self.resolve_in(&child, rest);
        }
        let mut targets = self.follow_imports(path, name, rest);
        if has_child {
            targets.push(Target::Module(child));
        }
        if self.source.modules[path].defined.contains(name) {
            targets.push(Target::ItemIn(path.to_vec()));
        }
        if path.is_empty() && rest.is_empty() {
            let definer = self.source.exported_macros.get(name);
            targets.extend(definer.cloned().map(Target::ItemIn));
        }
        if targets.is_empty() {
            return self.follow_globs(path, name, rest);
        }
        targets
    }

    fn follow_imports(&mut self, path: &[String], name: &str, rest: &[String]) -> Vec<Target> {
        self.for_imports(path, name, |search, imported| {
            search.resolve(path, &[imported, rest].concat())
        })
    }

    fn follow_globs(&mut self, path: &[String], name: &str, rest: &[String]) -> Vec<Target> {
        if !self
            .sought_in_globs
            .insert((path.to_vec(), name.to_owned()))
        {
            return Vec::new();
        }
        self.for_imports(path, GLOB, |search, imported| {
            let mut targets = Vec::new();
            for target in search.resolve(path, imported) {
                if let Target::Module(module) = target {
                    targets.extend(search.look_up(&module, name, rest));
                }
            }
            targets
        })
    }

    /// Calls `follow` with the path of each `use` in the module that brings in `name`.
    fn for_imports(
        &mut self,
        path: &[String],
        name: &str,
        follow: impl Fn(&mut Self, &[String]) -> Vec<Target>,
    ) -> Vec<Target> {
        let mut targets = Vec::new();
        let mentions = &self.source.modules[path].found.mentions;
        for (number, mention) in mentions.iter().enumerate() {
            if mention.imported_as.as_deref() != Some(name) {
                continue;
            }
            let import = (path.to_vec(), number);
            if self.following.insert(import.clone()) {
                targets.extend(follow(self, &mention.segments));
                self.following.remove(&import);
            }
        }
        targets
    }
}
