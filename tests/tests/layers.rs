//! Inside a crate, a folder imports only from those listed before it. Inside the scheduler, the executor
//! and each folder of the store, no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const RUNTIME: &[&str] = &[
    "util",
    "time",
    "report",
    "settings",
    "executor",
    "run",
    "task",
    "spi",
    "scheduler",
    "instance",
    "private",
    "models",
];
const STORE: &[&str] = &[
    "model",
    "backend",
    "sql",
    "memory",
    "redis_store",
    "locks",
    "steps",
    "worker",
    "ticker",
    "client",
    "private",
];
const MACROS: &[&str] = &["parse", "model", "validate", "expand"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let nested = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    nested.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The top-level names that a file reaches, through `crate::` or through enough `super::`s.
fn imports(text: &str, depth: usize) -> Vec<&str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let upwards = "super::".repeat(depth);
    let paths = code.flat_map(|line| {
        ["crate::", &upwards].map(|root| Vec::from_iter(line.split(root).skip(1))).concat()
    });
    paths
        .map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
        .collect()
}

fn check(package: &str, layers: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
    let files =
        Vec::from_iter(sources(&root).into_iter().filter(|file| *file != root.join("lib.rs")));
    assert!(files.len() >= layers.len());
    for file in files {
        let path = file.strip_prefix(&root).unwrap();
        let rank = layers.iter().position(|layer| path.starts_with(layer));
        let rank = rank.unwrap_or_else(|| panic!("{} is in no layer", file.display()));
        let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
        for name in imports(&std::fs::read_to_string(&file).unwrap(), depth) {
            assert!(layers[..=rank].contains(&name), "{} imports `{name}`", file.display());
        }
    }
}

#[test]
fn the_runtime_is_in_layers() {
    check("async-exec-runtime", RUNTIME);
}

#[test]
fn the_store_is_in_layers() {
    check("async-exec-store", STORE);
}

#[test]
fn the_macros_are_in_layers() {
    check("async-exec-macros", MACROS);
}

fn code_of(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The first name of each path that begins with `prefix`, also inside braces.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let starts = code
        .match_indices(prefix)
        .filter(|(at, _)| !code[..*at].ends_with(|c| is_word(c) || c == ':'));
    let lists = starts.map(|(at, _)| match code[at + prefix.len()..].strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split('}').next().unwrap().split(',')),
        None => vec![&code[at + prefix.len()..]],
    });
    let names =
        lists.flatten().map(|path| path.trim_start().split(|c| !is_word(c)).next().unwrap());
    names.filter(|name| !["", "self", "super"].contains(name)).collect()
}

/// For each file or folder directly in `folder`, those beside it that it imports. A name that `mod.rs` only
/// passes on counts for the file that defines it.
fn neighbours(root: &Path, folder: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let stem = |path: &Path| {
        path.iter().next().map(|name| name.to_str().unwrap().trim_end_matches(".rs").to_owned())
    };
    let files = sources(folder);
    let parts = BTreeSet::from_iter(
        files.iter().filter_map(|file| stem(file.strip_prefix(folder).unwrap())),
    );
    let top = code_of(&folder.join("mod.rs"));
    let owner = |name: &str| {
        let defines = |part: &&String| {
            *part == name || names_after(&top, &format!("self::{part}::")).contains(&name)
        };
        parts.iter().find(defines).cloned().or_else(|| {
            // Any other name is the file's own, which one of its inline modules imports.
            top.split(|c| !is_word(c)).any(|word| word == name).then(|| "mod".to_owned())
        })
    };
    let absolute = format!(
        "crate::{}::",
        folder.strip_prefix(root).unwrap().to_str().unwrap().replace('/', "::")
    );
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for file in &files {
        let (path, code) = (file.strip_prefix(folder).unwrap(), code_of(file));
        let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
        let mut names = names_after(&code, &absolute);
        if depth > 0 {
            names.extend(names_after(&code, &"super::".repeat(depth)));
        } else {
            names.extend(names_after(&code, "self::"));
            names.extend(
                parts
                    .iter()
                    .map(String::as_str)
                    .filter(|part| !names_after(&code, &format!("{part}::")).is_empty()),
            );
        }
        let part = stem(path).unwrap();
        graph
            .entry(part.clone())
            .or_default()
            .extend(names.into_iter().filter_map(owner).filter(|other| *other != part));
    }
    graph
}

/// Returns the files that are in a circle, or between two, with what they import.
fn circles(root: &Path, folder: &Path) -> Vec<String> {
    let mut graph = neighbours(root, folder);
    loop {
        let before = graph.clone();
        graph.retain(|part, imported| {
            imported.retain(|other| before.contains_key(other));
            !imported.is_empty() && before.values().any(|others| others.contains(part))
        });
        if graph == before {
            break;
        }
    }
    let mut found = Vec::from_iter(
        graph.iter().map(|(part, imported)| format!("{}/{part}: {imported:?}", folder.display())),
    );
    let inside = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    found.extend(inside.filter(|path| path.is_dir()).flat_map(|inner| circles(root, &inner)));
    found
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut found = Vec::new();
    for (package, folders) in
        [("async-exec-runtime", &["executor", "scheduler"][..]), ("async-exec-store", STORE)]
    {
        let root = workspace.join(package).join("src");
        found.extend(folders.iter().flat_map(|folder| circles(&root, &root.join(folder))));
    }
    assert!(found.is_empty(), "{found:#?}");
}
