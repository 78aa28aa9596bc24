//! Gathering the sources in Boot's order.
//!
//! It takes two passes over the files: what depends on no profile names the profiles, and those then
//! decide which other documents and files count. What a document imports ranks just above it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[cfg(feature = "settings-files")]
use super::formats::{read, read_json};
use super::locations::{Location, Named};
use super::source::{Pairs, Setting, Source};
use super::{Settings, platform, profiles};

const JSON: &str = "spring.application.json";
const IMPORT: &str = "spring.config.import";
/// Boot needs these to find the files, and so reads them from none.
const NAME: &str = "spring.config.name";
const LOCATION: &str = "spring.config.location";
const ADDITIONAL_LOCATION: &str = "spring.config.additionallocation";

const NEEDS_FEATURE: &str = "reading it needs the `settings-files` feature of async-exec-runtime";
const LONGEST_IMPORT_CHAIN: usize = 64;

/// What the builder was told about settings.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) profiles: Vec<String>,
    pub(crate) properties: Pairs,
}

/// The profile files of a group rank above all its plain ones, and below the next group.
type Group = Vec<Location>;

struct Loader<'a> {
    /// These settings have the sources that rank above the files, and collect the faults.
    outer: &'a Settings,
    /// The files in a folder have these names.
    names: Vec<String>,
    read: HashMap<PathBuf, Rc<[Source]>>,
}

/// One pass over the files.
#[derive(Default)]
struct Pass<'a> {
    /// The second pass has the profiles, and the settings that have named them.
    profiles: Option<(&'a [String], &'a Settings)>,
    sources: Vec<Source>,
    files: Vec<String>,
    seen: HashSet<PathBuf>,
    depth: usize,
}

impl Settings {
    /// With no files named, those in the working directory are read. The test kit is `isolated`
    /// from that and from the environment.
    pub(crate) fn load(inputs: &Inputs, isolated: bool) -> Self {
        let environment = if isolated { Source::default() } else { Source::environment() };
        let sources = vec![environment, Source::properties(inputs.properties.clone())];
        let mut outer = Self { sources, ..Self::default() };
        let json = outer.json();
        outer.sources.insert(1, json);

        let mut loader = Loader::new(&outer);
        let groups = loader.groups(&inputs.files, isolated);
        let mut first = Pass::default();
        groups.iter().for_each(|group| loader.add(&mut first, group));
        let base =
            Self { sources: [first.sources, outer.sources.clone()].concat(), ..Self::default() };
        let active = profiles::active(&base, &inputs.profiles);
        let mut second = Pass { profiles: Some((&active, &base)), ..Pass::default() };
        groups.iter().for_each(|group| loader.add(&mut second, group));

        let Pass { mut sources, files, .. } = second;
        sources.append(&mut outer.sources);
        outer.faults.get_mut().0.append(&mut base.faults.borrow_mut().0);
        outer.used.get_mut().extend(base.used.take());
        Self { sources, profiles: active, files, ..outer }
    }

    fn json(&self) -> Source {
        let Some(setting) = self.find(JSON) else { return Source::default() };
        let pairs = read_json(&setting.value).map_err(|why| self.fault(setting, why));
        let place = format!("`{}`", setting.key);
        Source::document(&place, pairs.unwrap_or_default(), &mut self.faults.borrow_mut())
    }

    /// Returns a line for the start-up log.
    pub(crate) fn summary(&self) -> String {
        let files = if self.files.is_empty() { "none".to_owned() } else { self.files.join(", ") };
        format!("profiles: {}; files: {files}", self.profiles.join(", "))
    }
}

/// Returns the list that the strongest of these sources has under a key, item by item.
fn items<'a>(settings: &Settings, sources: &'a [Source], key: &str) -> Vec<(&'a Setting, String)> {
    let lists = sources.iter().rev().map(|source| {
        let each = source.list(key).into_iter().flat_map(|setting| {
            profiles::items(settings, setting).into_iter().map(move |item| (setting, item))
        });
        Vec::from_iter(each.filter(|(_, item)| !item.is_empty()))
    });
    { lists }.find(|list| !list.is_empty()).unwrap_or_default()
}

/// Returns the groups that such a list names. Faults go to `settings`.
fn named(settings: &Settings, items: Vec<(&Setting, String)>, folder: &Path) -> Vec<Group> {
    let locate = |setting: &Setting, text: &str| {
        let Some(Named { locations, is_optional }) = Named::parse(text.trim(), folder) else {
            settings
                .warn(format!("{setting} names a source that is no file, and that is not read"));
            return Vec::new();
        };
        if !is_optional && !locations.iter().any(Location::exists) {
            let fault =
                format_args!("`{text}` does not exist; write `optional:` before it if it need not");
            settings.fault(setting, fault);
        }
        locations
    };
    let group = |(setting, item): (_, String)| {
        item.split(';').flat_map(|text| locate(setting, text)).collect()
    };
    items.into_iter().map(group).collect()
}

impl<'a> Loader<'a> {
    fn new(outer: &'a Settings) -> Self {
        let names = items(outer, &outer.sources, NAME).into_iter().map(|(_, name)| name);
        let mut names = Vec::from_iter(names);
        names.extend(names.is_empty().then(|| "application".to_owned()));
        Self { outer, names, read: HashMap::new() }
    }

    /// Returns the groups of locations to begin with, in rising order of precedence.
    fn groups(&self, files: &[PathBuf], isolated: bool) -> Vec<Group> {
        let outer = self.outer;
        for missing in files.iter().filter_map(|path| Some((path, path.metadata().err()?))) {
            outer.fault(missing.0.display(), missing.1);
        }
        let [location, additional, imported] = [LOCATION, ADDITIONAL_LOCATION, IMPORT]
            .map(|key| named(outer, items(outer, &outer.sources, key), Path::new("")));
        let is_default = files.is_empty() && location.iter().all(Vec::is_empty) && !isolated;
        let files = files.iter().map(|path| vec![Location::File(path.clone(), None)]);
        let first = files.chain(is_default.then(Location::working_directory));
        first.chain(location).chain(additional).chain(imported).collect()
    }

    fn add(&mut self, pass: &mut Pass<'_>, group: &Group) {
        let active = pass.profiles.iter().flat_map(|(active, _)| *active);
        for profile in Vec::from_iter([None].into_iter().chain(active.map(|name| Some(&**name)))) {
            for location in group {
                for path in location.files(&self.names, profile) {
                    self.add_file(pass, location, &path, profile.is_some());
                }
            }
        }
    }

    fn add_file(&mut self, pass: &mut Pass<'_>, at: &Location, path: &Path, is_for_profile: bool) {
        let name = path.display().to_string();
        // A program that does without the feature may read these for itself.
        if cfg!(not(feature = "settings-files")) && (is_for_profile || at.is_in_config()) {
            return self.outer.warn(format!("{name} is left out: {NEEDS_FEATURE}"));
        }
        let is_new = pass.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        if !is_new && pass.depth > 0 {
            return;
        } else if pass.depth > LONGEST_IMPORT_CHAIN {
            let fault = format_args!("imports are nested over {LONGEST_IMPORT_CHAIN} deep");
            return pass.profiles.iter().for_each(|_| self.outer.fault(&name, fault));
        }
        let faults = &self.outer.faults;
        let documents = self.read.entry(path.to_owned()).or_insert_with(|| {
            let faults = &mut faults.borrow_mut();
            let all = read(at, path).map_err(|fault| faults.add(&name, fault)).unwrap_or_default();
            all.into_iter().map(|pairs| Source::document(&name, pairs, faults)).collect()
        });
        let documents = Rc::clone(documents);
        pass.files.push(name);
        for (index, document) in documents.iter().enumerate() {
            if self.admits(pass, document, index > 0, is_for_profile) {
                pass.sources.push(document.clone());
                self.add_imports(pass, document, path.parent().unwrap_or(path));
            }
        }
    }

    fn admits(
        &self,
        pass: &Pass<'_>,
        document: &Source,
        is_later: bool,
        is_for_profile: bool,
    ) -> bool {
        let known = pass.profiles.map_or(self.outer, |(_, base)| base);
        let is_on_platform = platform::admits(known, document);
        let Some((active, base)) = pass.profiles else {
            return is_on_platform && !profiles::is_conditional(document);
        };
        if is_later {
            profiles::reject_blank(base, document);
        }
        let is_admitted = is_on_platform && profiles::admit(base, document, active);
        if is_admitted && (is_for_profile || profiles::is_conditional(document)) {
            profiles::reject_choices(base, document);
        }
        for setting in
            [NAME, LOCATION, ADDITIONAL_LOCATION].iter().flat_map(|key| document.list(key))
        {
            base.warn(format!("{setting} has no effect in a file, as in Boot"));
        }
        is_admitted
    }

    fn add_imports(&mut self, pass: &mut Pass<'_>, document: &Source, folder: &Path) {
        if document.list(IMPORT).is_empty() {
            return;
        }
        let sources = [&pass.sources[..], &self.outer.sources].concat();
        let known =
            Settings { sources, warned: self.outer.warned.take().into(), ..Settings::default() };
        let groups = named(&known, items(&known, std::slice::from_ref(document), IMPORT), folder);
        self.outer.warned.replace(known.warned.take());
        // The second pass meets every fault of the first again.
        if pass.profiles.is_some() {
            self.outer.faults.borrow_mut().0.append(&mut known.faults.borrow_mut().0);
        }
        pass.depth += 1;
        groups.iter().for_each(|group| self.add(pass, group));
        pass.depth -= 1;
    }
}

#[cfg(not(feature = "settings-files"))]
fn read(_: &Location, _: &Path) -> Result<Vec<Pairs>, &'static str> {
    Err(NEEDS_FEATURE)
}

#[cfg(not(feature = "settings-files"))]
fn read_json(_: &str) -> Result<Pairs, &'static str> {
    Err(NEEDS_FEATURE)
}
