//! Where settings files are looked for.

use std::path::{Path, PathBuf};

use crate::report::log;

const CONFIG: &str = "config";
/// In rising order of precedence.
const ENDINGS: [&str; 4] = ["toml", "yml", "yaml", "properties"];

/// Files whose profile files rank above them all, and below the next location.
pub(super) enum Location<'a> {
    /// `application.*` in these folders, in rising order of precedence.
    Folders(Vec<PathBuf>),
    File(&'a Path),
}

impl Location<'_> {
    /// Boot's `./`, `./config/` and `./config/*/`.
    pub(super) fn working_directory() -> Self {
        let config = PathBuf::from(CONFIG);
        // Kubernetes keeps a second copy of a mounted volume in folders named `..*`.
        let inner = (names_in(&config).into_iter().filter(|name| !name.starts_with("..")))
            .map(|name| config.join(name))
            .filter(|path| path.is_dir());
        Self::Folders([PathBuf::new(), config.clone()].into_iter().chain(inner).collect())
    }

    pub(super) fn is_in_config(&self, path: &Path) -> bool {
        matches!(self, Self::Folders(_)) && path.starts_with(CONFIG)
    }

    /// The files of one profile, or with `None` the plain ones, in rising order of precedence.
    pub(super) fn files(&self, profile: Option<&str>) -> Vec<PathBuf> {
        let suffix = profile.map(|profile| format!("-{profile}")).unwrap_or_default();
        match self {
            Self::Folders(folders) => {
                let stem = format!("application{suffix}");
                folders.iter().flat_map(|folder| files_in(folder, &stem)).collect()
            }
            // It was asked for by name, so reading it must fail if it is missing.
            Self::File(path) if profile.is_none() => vec![path.to_path_buf()],
            Self::File(path) => {
                let mut name = path.file_stem().unwrap_or_default().to_owned();
                name.extend([suffix.as_ref(), ".".as_ref(), path.extension().unwrap_or_default()]);
                Vec::from_iter(Some(path.with_file_name(name)).filter(|path| path.exists()))
            }
        }
    }
}

fn files_in(folder: &Path, stem: &str) -> Vec<PathBuf> {
    let wanted = ENDINGS.map(|ending| format!("{stem}.{ending}"));
    for name in names_in(folder) {
        let path = folder.join(&name);
        if name == format!("{stem}.xml") {
            log::warn(format_args!(
                "{} is not read; write it as YAML or properties",
                path.display()
            ));
        } else if let Some(right) = wanted.iter().find(|right| right.eq_ignore_ascii_case(&name))
            && !folder.join(right).exists()
        {
            log::warn(format_args!("{} is not read; name it `{right}`", path.display()));
        }
    }
    wanted.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort_unstable();
    names
}
