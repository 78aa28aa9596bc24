//! Which profiles are active, and which documents count under them.

use super::platform::ON_PLATFORM;
use super::source::{Setting, Source, UNFILLED, is_unfilled};
use super::{Settings, condition, keys};

const ACTIVE: &str = "spring.profiles.active";
const DEFAULT: &str = "spring.profiles.default";
const INCLUDE: &str = "spring.profiles.include";
const GROUP: &str = "spring.profiles.group";

const CONDITIONS: &str = "spring.config.activate.";
const ON_PROFILE: &str = "spring.config.activate.onprofile";
/// Boot spelt `on-profile` this way before 2.4. Overlooking it would apply the document everywhere.
const OLD_ON_PROFILE: &str = "spring.profiles";

/// Each profile costs a search for its files.
const MAX_PROFILES: usize = 1000;

/// Returns the profiles, the weakest first. `base` has the sources that depend on no profile.
pub(super) fn active(base: &Settings, from_code: &[String]) -> Vec<String> {
    let mut named = from_code.to_vec();
    named.retain(|name| check_name(base, "`builder().profile`", name));
    named.extend(base.strongest_first().flat_map(|source| names(base, source, INCLUDE)));
    named.extend(strongest_names(base, ACTIVE));
    if named.is_empty() {
        named = strongest_names(base, DEFAULT);
    }
    if named.is_empty() {
        named.push("default".to_owned());
    }
    // A group's members come right after it, and may be groups themselves.
    let (mut pending, mut active) = (Vec::from_iter(named.into_iter().rev()), Vec::new());
    while let Some(name) = pending.pop() {
        if active.contains(&name) {
            continue;
        }
        if active.len() == MAX_PROFILES {
            base.fault("the profiles", format_args!("more than {MAX_PROFILES} are active"));
            break;
        }
        let group = keys::canonical(&format!("{GROUP}.{name}"));
        pending.extend(strongest_names(base, &group).into_iter().rev());
        active.push(name);
    }
    active
}

/// A list comes whole from one source.
fn strongest_names(base: &Settings, key: &str) -> Vec<String> {
    let mut lists = base.strongest_first().map(|source| names(base, source, key));
    lists.find(|names| !names.is_empty()).unwrap_or_default()
}

fn names(base: &Settings, source: &Source, key: &str) -> Vec<String> {
    let mut names = Vec::new();
    for setting in source.list(key) {
        for name in items(base, setting) {
            // Generated projects leave the choice to Maven, and must load without it.
            if is_unfilled(&name) {
                base.warn(format!("{setting} is skipped: {UNFILLED}"));
            } else if !name.is_empty() && check_name(base, setting, &name) {
                names.push(name);
            }
        }
    }
    names
}

/// Returns the parts between commas, once placeholders are resolved.
pub(super) fn items(base: &Settings, setting: &Setting) -> Vec<String> {
    let text = base.resolve(&setting.value).map_err(|error| base.fault(setting, error));
    text.iter().flat_map(|text| text.split(',')).map(|item| item.trim().to_owned()).collect()
}

/// A name becomes part of a file's name, and of expressions.
fn check_name(base: &Settings, subject: impl std::fmt::Display, name: &str) -> bool {
    let is_valid =
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.+@".contains(c));
    if !is_valid {
        let rule = "use letters, digits and `-_.+@`";
        base.fault(subject, format_args!("`{name}` is not a profile's name; {rule}"));
    }
    is_valid
}

pub(super) fn is_conditional(document: &Source) -> bool {
    document.starting_with(CONDITIONS).any(|(name, _)| name != ON_PLATFORM)
        || !expressions(document).is_empty()
}

fn expressions(document: &Source) -> Vec<&Setting> {
    let mut old = document.list(OLD_ON_PROFILE);
    // A `profiles:` whose keys are all commented out is no condition.
    old.retain(|setting| !setting.is_blank());
    [document.list(ON_PROFILE), old].concat()
}

/// Refuses a blank `profiles` in a document after the first. There it is likely an unquoted
/// `!prod`, which YAML takes for a tag on no value.
pub(super) fn reject_blank(base: &Settings, document: &Source) {
    for setting in document.list(OLD_ON_PROFILE).into_iter().filter(|setting| setting.is_blank()) {
        base.fault(setting, "it names no profile; remove it, or quote one that starts with `!`");
    }
}

/// Returns whether the document counts: it has no expression, or one that holds.
pub(super) fn admit(base: &Settings, document: &Source, active: &[String]) -> bool {
    let expressions = expressions(document);
    let mut holds = expressions.is_empty();
    for setting in expressions {
        for expression in items(base, setting) {
            let verdict = condition::holds(&expression, active);
            holds |= verdict.map_err(|why| base.fault(setting, why)).unwrap_or(false);
        }
    }
    let mut conditions = document.starting_with(CONDITIONS);
    let unknown = conditions.find(|(name, setting)| {
        !keys::is_within(name, ON_PROFILE) && *name != ON_PLATFORM && !setting.is_blank()
    });
    if let Some((_, setting)) = unknown.filter(|_| holds) {
        base.warn(format!("{setting} is not supported, so its document is left out"));
    }
    holds && unknown.is_none()
}

/// Refuses profile choices in a document that a profile brought in, since the profiles are settled by then.
pub(super) fn reject_choices(base: &Settings, document: &Source) {
    for (name, setting) in document.given() {
        let why = "a profile's own file or document cannot choose profiles";
        if [ACTIVE, DEFAULT, INCLUDE].iter().any(|key| keys::is_within(name, key)) {
            base.fault(setting, format_args!("{why}; list them under `{GROUP}` in the main one"));
        } else if keys::is_within(name, GROUP) {
            base.warn(format!("{setting} has no effect: {why}"));
        }
    }
}
