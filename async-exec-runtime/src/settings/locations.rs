//! Where settings files are looked for.

use std::path::{Path, PathBuf};

use crate::report::log;

const CONFIG: &str = "config";
/// The extensions are in rising order of precedence.
const EXTENSIONS: [&str; 5] = ["toml", "yaml", "yml", "xml", "properties"];

/// One place that may hold settings.
pub(super) enum Location {
    /// Files with the application's names in this folder.
    Folder(PathBuf),
    /// A file, with the extension that says its format if its name does not.
    #[cfg_attr(not(feature = "settings-files"), expect(dead_code, reason = "no file is read"))]
    File(PathBuf, Option<String>),
    /// A folder with a file for each key.
    Tree(PathBuf),
}

/// What one item of a key such as `spring.config.import` names.
pub(super) struct Named {
    /// The locations are in rising order of precedence.
    pub(super) locations: Vec<Location>,
    pub(super) is_optional: bool,
}

impl Named {
    /// A plain path counts from `folder`. Returns `None` for a source that is no file, such as a config server.
    pub(super) fn parse(text: &str, folder: &Path) -> Option<Self> {
        let required = text.strip_prefix("optional:");
        let (is_optional, text) = (required.is_some(), required.unwrap_or(text));
        // One letter before a colon is a drive.
        let (scheme, path) = match text.split_once(':').filter(|(scheme, _)| scheme.len() > 1) {
            Some((scheme @ ("file" | "configtree"), path)) => {
                (scheme, PathBuf::from(path.strip_prefix("//").unwrap_or(path)))
            }
            Some(_) => return None,
            None => ("file", folder.join(text)),
        };
        let locations = if scheme == "configtree" {
            matching(&path).into_iter().map(Location::Tree).collect()
        } else if text.ends_with(std::path::is_separator) {
            matching(&path).into_iter().map(Location::Folder).collect()
        } else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let hinted = name.strip_suffix(']').and_then(|name| name.rsplit_once("[."));
            let (name, extension) = hinted.map_or((&*name, None), |(name, it)| (name, Some(it)));
            let folders = matching(path.parent().unwrap_or(folder)).into_iter();
            folders.map(|at| Location::File(at.join(name), extension.map(str::to_owned))).collect()
        };
        Some(Self { locations, is_optional })
    }
}

/// Returns the folder itself, or with a last part of `*` each folder in its parent.
fn matching(folder: &Path) -> Vec<PathBuf> {
    let Some(parent) = folder.parent().filter(|_| folder.ends_with("*")) else {
        return vec![folder.to_owned()];
    };
    entries_of(parent).into_iter().filter(|path| path.is_dir()).collect()
}

/// Lists a folder in sorted order, without the `..*` folders in which Kubernetes keeps a second copy of a volume.
pub(super) fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut paths =
        Vec::from_iter(names.filter(|name| !name.starts_with("..")).map(|name| folder.join(name)));
    paths.sort_unstable();
    paths
}

impl Location {
    /// Returns Boot's default locations: `./`, `./config/` and `./config/*/`.
    pub(super) fn working_directory() -> Vec<Self> {
        let inner = matching(&Path::new(CONFIG).join("*"));
        [PathBuf::new(), CONFIG.into()].into_iter().chain(inner).map(Self::Folder).collect()
    }

    pub(super) fn path(&self) -> &Path {
        let (Self::Folder(path) | Self::File(path, _) | Self::Tree(path)) = self;
        path
    }

    pub(super) fn exists(&self) -> bool {
        Path::new(".").join(self.path()).exists()
    }

    pub(super) fn is_in_config(&self) -> bool {
        matches!(self, Self::Folder(path) if path.starts_with(CONFIG))
    }

    /// Returns the files of one profile, or with `None` the plain ones, in rising order of precedence.
    pub(super) fn files(&self, names: &[String], profile: Option<&str>) -> Vec<PathBuf> {
        let suffix = profile.map(|profile| format!("-{profile}")).unwrap_or_default();
        let path = match self {
            Self::Folder(folder) => {
                let stems = names.iter().map(|name| format!("{name}{suffix}"));
                return stems.flat_map(|stem| files_in(folder, &stem)).collect();
            }
            _ if profile.is_none() => self.path().to_owned(),
            Self::Tree(_) => return Vec::new(),
            Self::File(path, _) => {
                let mut name = path.file_stem().unwrap_or_default().to_owned();
                name.push(suffix);
                name.extend(
                    path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]),
                );
                path.with_file_name(name)
            }
        };
        Vec::from_iter(path.exists().then_some(path))
    }
}

fn files_in(folder: &Path, stem: &str) -> Vec<PathBuf> {
    let wanted = EXTENSIONS.map(|extension| format!("{stem}.{extension}"));
    for path in entries_of(folder) {
        let name = path.file_name().unwrap_or_default();
        if let Some(right) = wanted.iter().find(|right| name.eq_ignore_ascii_case(right))
            && !folder.join(right).exists()
        {
            log::warn(format_args!("{} is not read; name it `{right}`", path.display()));
        }
    }
    wanted.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}
