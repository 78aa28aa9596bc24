//! Gathering the sources in Boot's order.
//!
//! It takes two passes: what depends on no profile names the profiles, and those then decide which
//! other documents and files count.

use std::path::{Path, PathBuf};

#[cfg(feature = "settings-files")]
use super::formats::read;
use super::locations::Location;
use super::source::{Pairs, Source};
use super::{Settings, profiles};
use crate::report::Faults;

/// These make Boot read settings from elsewhere, each with what to do here.
const NOT_FOLLOWED: &[(&str, &str)] = &[
    ("spring.application.json", "set a variable for each key"),
    ("spring.config.additionallocation", NAME_THE_FILES),
    ("spring.config.import", NAME_THE_FILES),
    ("spring.config.location", NAME_THE_FILES),
    ("spring.config.name", NAME_THE_FILES),
];
const NAME_THE_FILES: &str = "give the files to `builder().settings_file`";
const NEEDS_FEATURE: &str = "reading it needs the `settings-files` feature of async-exec-runtime";

/// What the builder was told about settings.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) profiles: Vec<String>,
    pub(crate) properties: Pairs,
}

struct File {
    name: String,
    documents: Vec<Source>,
    is_for_profile: bool,
}

impl Settings {
    /// With no files named, those in the working directory are read. The test kit is `isolated`
    /// from that and from the environment.
    pub(crate) fn load(inputs: &Inputs, isolated: bool) -> Self {
        let mut locations = Vec::from_iter(inputs.files.iter().map(|path| Location::File(path)));
        if locations.is_empty() && !isolated {
            locations.push(Location::working_directory());
        }
        let environment = if isolated { Source::default() } else { Source::environment() };
        let above_files = [environment, Source::properties(inputs.properties.clone())];

        let mut base = Self::default();
        let plain = Vec::from_iter(locations.iter().map(|location| base.open(location, None)));
        let documents = plain.iter().flatten().flat_map(|file| &file.documents);
        let unconditional = documents.filter(|document| !profiles::is_conditional(document));
        base.sources = unconditional.chain(&above_files).cloned().collect();
        let active = profiles::active(&base, &inputs.profiles);

        let (mut sources, mut names) = (Vec::new(), Vec::new());
        for (location, mut files) in locations.iter().zip(plain) {
            files.extend(active.iter().flat_map(|profile| base.open(location, Some(profile))));
            for File { name, mut documents, is_for_profile } in files {
                documents.iter().skip(1).for_each(|later| profiles::reject_blank(&base, later));
                documents.retain(|document| profiles::admit(&base, document, &active));
                (documents.iter())
                    .filter(|document| is_for_profile || profiles::is_conditional(document))
                    .for_each(|document| profiles::reject_choices(&base, document));
                sources.append(&mut documents);
                names.push(name);
            }
        }
        sources.extend(above_files);
        let settings = Self { sources, profiles: active, files: names, ..base };
        settings.warn_of_other_sources();
        settings
    }

    fn open(&self, location: &Location<'_>, profile: Option<&str>) -> Vec<File> {
        let faults = &mut self.faults.borrow_mut();
        let mut paths = location.files(profile);
        if cfg!(not(feature = "settings-files")) {
            // A program that does without the feature may read these for itself.
            let is_extra = |path: &mut PathBuf| profile.is_some() || location.is_in_config(path);
            for path in paths.extract_if(.., is_extra) {
                self.warn(format!("{} is left out: {NEEDS_FEATURE}", path.display()));
            }
        }
        paths.iter().map(|path| File::open(path, profile.is_some(), faults)).collect()
    }

    fn warn_of_other_sources(&self) {
        for (key, advice) in NOT_FOLLOWED {
            let settings = self.sources.iter().flat_map(|source| source.list(key));
            for setting in settings.filter(|setting| !setting.is_blank()) {
                self.warn(format!("{setting} is not followed; if it leads to task keys, {advice}"));
            }
        }
    }

    /// For the start-up log.
    pub(crate) fn summary(&self) -> String {
        let files = if self.files.is_empty() { "none".to_owned() } else { self.files.join(", ") };
        format!("profiles: {}; files: {files}", self.profiles.join(", "))
    }
}

impl File {
    fn open(path: &Path, is_for_profile: bool, faults: &mut Faults) -> Self {
        let name = path.display().to_string();
        let documents = read(path).map_err(|fault| faults.add(&name, fault)).unwrap_or_default();
        let documents =
            documents.into_iter().map(|pairs| Source::document(&name, pairs, faults)).collect();
        Self { name, documents, is_for_profile }
    }
}

#[cfg(not(feature = "settings-files"))]
fn read(_: &Path) -> Result<Vec<Pairs>, &'static str> {
    Err(NEEDS_FEATURE)
}
