//! The folders of `src` are layers, and none names one above it.

use std::{collections::HashMap, fs, path::Path};

use syn::visit::{self, Visit};

/// From the lowest up.
const LAYERS: [&str; 18] = [
    "numeric",
    "kernels",
    "frame",
    "workers",
    "acquisition",
    "encoding",
    "scores",
    "gate",
    "model",
    "network",
    "faults",
    "delivery",
    "engine",
    "scan",
    "tools",
    "formats",
    "ffi",
    "command",
];

/// The paths that a file imports or spells out.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn of(source: &str) -> Vec<Vec<String>> {
        let mut paths = Self::default();
        paths.visit_file(&syn::parse_file(source).unwrap());
        paths.0
    }

    fn add_tree(&mut self, tree: &syn::UseTree, before: &[String]) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_tree(&path.tree, &with(&path.ident)),
            syn::UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(tree, before)),
            syn::UseTree::Name(name) => self.0.push(with(&name.ident)),
            syn::UseTree::Rename(name) => self.0.push(with(&name.ident)),
            syn::UseTree::Glob(_) => self.0.push(before.to_vec()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&item.tree, &[]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn rank(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|&known| known == layer)
}

/// What `source` names of the layers above `layer`. `exports` gives the layer of each name at the root of the crate.
fn names_from_above(source: &str, layer: &str, exports: &HashMap<String, String>) -> Vec<String> {
    let names =
        Paths::of(source).into_iter().filter(|path| path.len() > 1 && path[0] == "crate").map(|path| path[1].clone());
    names.filter(|name| rank(exports.get(name).unwrap_or(name)) > rank(layer)).collect()
}

fn check(path: &Path, layer: &str, exports: &HashMap<String, String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), layer, exports));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let names = names_from_above(&fs::read_to_string(path).unwrap(), layer, exports);
        assert!(names.is_empty(), "{path:?} names {names:?}");
    }
}

#[test]
fn no_layer_names_a_higher_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let exports = Paths::of(&fs::read_to_string(root.join("lib.rs")).unwrap()).into_iter();
    let exports: HashMap<_, _> = exports.map(|path| (path[path.len() - 1].clone(), path[0].clone())).collect();
    let wrong = "use crate::{Engine, Matrix}; fn run() { crate::gate::between() }";
    assert_eq!(names_from_above(wrong, "frame", &exports), ["Engine", "gate"]);

    for path in fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("lib.rs"))
    {
        let layer = path.file_stem().unwrap().to_str().unwrap();
        assert!(rank(layer).is_some(), "{layer} has no place among the layers");
        check(&path, layer, &exports);
    }
}
