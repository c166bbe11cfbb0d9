//! Each layer of this crate uses only those that `lib.rs` declares before it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The source without its comments, since a doc link may point anywhere.
fn code_of(file: &Path) -> String {
    let source = fs::read_to_string(file).unwrap();
    source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// The position of each layer, and of each name that the crate's root exports from one.
fn ranks(root: &str) -> HashMap<&str, usize> {
    let layers = root.lines().filter_map(|line| {
        line.trim_start_matches("pub ")
            .strip_prefix("mod ")?
            .strip_suffix(';')
    });
    let mut ranks: HashMap<_, _> = layers.zip(0..).collect();
    for statement in root.split("pub use ").skip(1) {
        let mut names = identifiers(statement.split(';').next().unwrap());
        let rank = ranks.get(names.next().unwrap()).copied().unwrap_or(0);
        ranks.extend(names.map(|name| (name, rank)));
    }
    ranks
}

/// The first name of each path that starts at the crate's root. `root` is how the file would write that with `super`.
fn names_from_root<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1).chain(code.split(root).skip(1)) {
        let Some(list) = rest.strip_prefix('{') else {
            names.extend(identifiers(rest).next());
            continue;
        };
        let (mut depth, mut start) = (0, 0);
        for (at, letter) in list.char_indices() {
            if depth == 0 && matches!(letter, ',' | '}') {
                names.extend(identifiers(&list[start..at]).next());
                start = at;
            }
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            if depth < 0 {
                break;
            }
        }
    }
    names
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries
            .flat_map(|entry| files_under(entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn no_layer_imports_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code_of(&source.join("lib.rs"));
    let ranks = ranks(&root);
    let order = [
        "devices", "memory", "planning", "schedule", "execute", "function", "engine",
    ]
    .map(|layer| ranks[layer]);
    assert!(order.is_sorted());
    let mut imports = 0;
    for file in files_under(source.clone()) {
        let relative = file.strip_prefix(&source).unwrap().with_extension("");
        let modules: Vec<_> = relative
            .iter()
            .map(|name| name.to_str().unwrap())
            .filter(|&name| name != "mod")
            .collect();
        if ["lib", "tests"].contains(&modules[0]) {
            continue;
        }
        // Inside a file's own `mod tests`, `super` is the file.
        let code = code_of(&file);
        let code = code.split("\nmod tests {").next().unwrap();
        for name in names_from_root(code, &"super::".repeat(modules.len())) {
            assert!(
                ranks[name] <= ranks[modules[0]],
                "{} imports {name}",
                relative.display()
            );
            imports += 1;
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}

#[test]
fn imports_are_found_in_each_form() {
    let code = "use crate::a::X; use crate::{B, c::{Y, Z}, d}; use super::super::e; use super::own; crate::f::call();";
    assert_eq!(
        names_from_root(code, "super::super::"),
        ["a", "B", "c", "d", "f", "e"]
    );
}
