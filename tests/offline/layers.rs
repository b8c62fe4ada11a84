//! The modules of each crate import in one direction only, as docs/development.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, UseTree};

const CORE: &str = "agent/core/src";
const AGENT: &str = "agent/src";
const BPF: &str = "agent-ebpf/src";

/// In each folder, a module may import only those before it.
const ORDERS: [(&str, &str, &str); 3] = [
    (
        CORE,
        "",
        "units thresholds prober escape spans backlog removed record event family go reduce capture report analysis render",
    ),
    (
        CORE,
        "render",
        "words patch view warning json metrics html terminal",
    ),
    (
        AGENT,
        "",
        "requirement small_file captures kernel node cluster fleet demo session experiment monitor recorder cli",
    ),
];

/// From the root of a crate.
type ModulePath = Vec<String>;

/// Each path that a crate names outside its unit tests, with the module that names it.
#[derive(Default)]
struct Imports {
    modules: BTreeSet<ModulePath>,
    named: Vec<(ModulePath, ModulePath)>,
    within: ModulePath,
}

impl Imports {
    fn of(root: &str) -> Result<Self> {
        let mut imports = Self::default();
        imports.read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root))?;
        Ok(imports)
    }

    fn read(&mut self, folder: PathBuf) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let depth = self.within.len();
            if stem != "mod" && (depth > 0 || stem != "main" && stem != "lib") {
                self.within.push(stem.to_string());
            }
            if ["tests", "testing"].contains(&&*stem) {
            } else if path.is_dir() {
                self.read(path)?;
            } else if path.extension() == Some("rs".as_ref()) {
                self.modules.insert(self.within.clone());
                self.visit_file(&syn::parse_file(&fs::read_to_string(path)?)?);
            }
            self.within.truncate(depth);
        }
        Ok(())
    }

    fn note(&mut self, words: &[String]) {
        let mut path = self.within.clone();
        for word in words {
            match word.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(word.clone()),
            }
        }
        self.named.push((self.within.clone(), path));
    }

    fn note_tree(&mut self, before: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(it) => self.note_tree(&with(&it.ident), &it.tree),
            UseTree::Name(it) => self.note(&with(&it.ident)),
            UseTree::Rename(it) => self.note(&with(&it.ident)),
            UseTree::Glob(_) => self.note(before),
            UseTree::Group(all) => all.items.iter().for_each(|it| self.note_tree(before, it)),
        }
    }

    /// Which of a folder's modules imports which. What they take from its `mod.rs` is left out.
    fn among(&self, folder: &[String]) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let is_inside = |path: &ModulePath| {
            let child = path.get(..=folder.len());
            child.is_some_and(|it| it.starts_with(folder) && self.modules.contains(it))
        };
        for (from, to) in &self.named {
            if is_inside(from) && is_inside(to) && from[folder.len()] != to[folder.len()] {
                let others = found.entry(&*from[folder.len()]).or_default();
                others.insert(&*to[folder.len()]);
            }
        }
        found
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !module.attrs.iter().any(is_for_tests) {
            self.within.push(module.ident.to_string());
            visit::visit_item_mod(self, module);
            self.within.pop();
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.note_tree(&[], tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let words = path.segments.iter().map(|it| it.ident.to_string());
        self.note(&Vec::from_iter(words));
        visit::visit_path(self, path);
    }
}

fn path(folder: &str) -> ModulePath {
    folder.split_terminator('/').map(String::from).collect()
}

#[test]
fn modules_import_only_those_before_them() -> Result<()> {
    for (root, folder, order) in ORDERS {
        let (imports, order) = (Imports::of(root)?, Vec::from_iter(order.split(' ')));
        let found = imports.among(&path(folder));
        ensure!(found.len() > order.len() / 2, "{root}/{folder}: {found:?}");
        for (name, others) in found {
            let place = order.iter().position(|it| *it == name).unwrap_or(0);
            let later = Vec::from_iter(others.iter().filter(|it| !order[..place].contains(it)));
            ensure!(
                later.is_empty(),
                "{root}/{folder}: {name} imports {later:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn no_folder_has_a_circle_among_its_modules() -> Result<()> {
    let mut circles = Vec::new();
    for root in [CORE, AGENT, BPF] {
        let imports = Imports::of(root)?;
        for folder in &imports.modules {
            let mut left = imports.among(folder);
            // What remains once each module at an end of a chain has been taken away is a circle.
            for _ in 0..left.len() {
                let all = left.clone();
                left.retain(|name, others| {
                    others.retain(|it| all.contains_key(it));
                    !others.is_empty() && all.values().any(|it| it.contains(name))
                });
            }
            circles.extend(
                (!left.is_empty()).then(|| format!("{root}/{}: {left:?}", folder.join("/"))),
            );
        }
    }
    ensure!(circles.is_empty(), "{}", circles.join("\n"));
    Ok(())
}

#[test]
fn no_source_imports_analysis_or_render() -> Result<()> {
    let imports = Imports::of(AGENT)?;
    for name in ["kernel", "node", "cluster"] {
        let own = imports
            .named
            .iter()
            .filter(|(from, _)| from.starts_with(&path(name)));
        let pairs = own.flat_map(|(_, to)| to.windows(2));
        let found = BTreeSet::from_iter(
            pairs
                .filter(|it| it[0] == "throttletrace_core")
                .map(|it| &*it[1]),
        );
        let is_pure = !found.contains("analysis") && !found.contains("render");
        ensure!(found.contains("event") && is_pure, "{name}: {found:?}");
    }
    Ok(())
}
