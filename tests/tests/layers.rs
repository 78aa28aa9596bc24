//! Inside a crate, a folder imports only from those listed before it.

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
    nested.filter(|path| path.extension().is_some_and(|ending| ending == "rs")).collect()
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
