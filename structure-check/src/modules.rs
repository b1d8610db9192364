//! Reads a crate's modules by following its `mod` items. No `cfg` is applied, so the code for
//! every Slurm version is read at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use quote::ToTokens;
use syn::{Attribute, Expr, Item, ItemMod, Lit};

use crate::scan::Found;

/// The names from the crate's root to a module. The root's own path is empty.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// The file that holds its code.
    pub file: PathBuf,
    /// The names of its items, other than modules and imports.
    pub defined: BTreeSet<String>,
    pub found: Found,
    /// For each `allow(unsafe_code)` on its `mod` item, which is in its parent's file.
    pub on_declaration: Found,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
    /// The module that defines each macro that `#[macro_export]` puts in the crate's root.
    pub exported_macros: BTreeMap<String, ModulePath>,
}

impl Crate {
    pub fn read(root_file: &Path) -> Result<Self, String> {
        let mut source = Self::default();
        source.read_file(&Vec::new(), root_file, &root_file.with_file_name(""))?;
        Ok(source)
    }

    /// `folder` is where the files of the module's children are.
    fn read_file(&mut self, path: &ModulePath, file: &Path, folder: &Path) -> Result<(), String> {
        let failed = |error: String| format!("{}: {error}", file.display());
        let text = fs::read_to_string(file).map_err(|error| failed(error.to_string()))?;
        let syntax = syn::parse_file(&text).map_err(|error| failed(error.to_string()))?;
        let module = self.modules.entry(path.clone()).or_default();
        for attribute in &syntax.attrs {
            module.found.scan(attribute.to_token_stream(), file);
        }
        self.read_items(path, &syntax.items, file, folder)
    }

    fn read_items(
        &mut self,
        path: &ModulePath,
        items: &[Item],
        file: &Path,
        folder: &Path,
    ) -> Result<(), String> {
        self.modules.entry(path.clone()).or_default().file = file.to_owned();
        for item in items {
            if let Item::Mod(child) = item {
                self.read_child(path, child, file, folder)?;
                continue;
            }
            let module = self.modules.entry(path.clone()).or_default();
            module.found.scan(item.to_token_stream(), file);
            let Some(name) = name_of(item) else {
                continue;
            };
            if matches!(item, Item::Macro(rules) if attribute(&rules.attrs, "macro_export").is_some())
            {
                self.exported_macros.insert(name.clone(), path.clone());
            }
            module.defined.insert(name);
        }
        Ok(())
    }

    fn read_child(
        &mut self,
        parent: &ModulePath,
        child: &ItemMod,
        parent_file: &Path,
        parent_folder: &Path,
    ) -> Result<(), String> {
        let name = child.ident.to_string();
        let folder = parent_folder.join(&name);
        let path = [&parent[..], &[name]].concat();
        let module = self.modules.entry(path.clone()).or_default();
        for attribute in &child.attrs {
            let tokens = attribute.to_token_stream();
            module.on_declaration.scan(tokens, parent_file);
        }
        if let Some((_, items)) = &child.content {
            self.read_items(&path, items, parent_file, &folder)
        } else if let Some(file) = path_attribute(&child.attrs) {
            let file = parent_file.with_file_name(file);
            self.read_file(&path, &file, &file.with_file_name(""))
        } else if folder.join("mod.rs").exists() {
            self.read_file(&path, &folder.join("mod.rs"), &folder)
        } else {
            self.read_file(&path, &folder.with_extension("rs"), &folder)
        }
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn attribute<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|found| found.path().is_ident(name))
}

/// The file in `#[path = "file"]`.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let setting = attribute(attributes, "path")?.meta.require_name_value();
    let Expr::Lit(literal) = &setting.ok()?.value else {
        return None;
    };
    match &literal.lit {
        Lit::Str(file) => Some(file.value()),
        _ => None,
    }
}
