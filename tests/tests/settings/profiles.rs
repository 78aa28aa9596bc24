//! Which profiles are active, and which documents they bring in.

use async_exec_runtime::{AsyncExec, Builder, EnableError, builder};
use async_exec_tests::assert_mentions;

use crate::{CORE_SIZE, bounds, core_size, load, logged, with_file, with_job};

const ON_PROFILE: &str = "spring.config.activate.on-profile";

fn load_with(active: &str, name: &str, text: &str) -> Result<AsyncExec, EnableError> {
    with_file(name, text, |all| with_job(all).property("spring.profiles.active", active).enable())
}

/// Whether a document with this `on-profile` counts.
fn applies(condition: &str, active: &str) -> bool {
    let file = format!("{ON_PROFILE}: {condition}\n{CORE_SIZE}: 1");
    bounds(&load_with(active, "a.yml", &file).unwrap(), "blocking").0 == 1
}

#[test]
fn a_test_profiles_document_does_not_reach_production() {
    let test = format!("{ON_PROFILE}: test\n{CORE_SIZE}: 1\ntask.jobs.digest.cron: ");
    let files = [
        ("a.yml", format!("---\n{CORE_SIZE}: 16\n---\n{test}'-'\n---\n")),
        ("a.properties", format!("{CORE_SIZE}=16\n#---\n{test}-\n#---")),
        ("a.properties", format!("{CORE_SIZE}=16\r\n!--- \r\n{test}-")),
        ("a.properties", format!("{CORE_SIZE}=16\n# For tests\n#---\n# only\n{test}-")),
    ];
    for (name, file) in files {
        for (active, expected) in [("", (16, true)), ("prod", (16, true)), ("test", (1, false))] {
            let runtime = load_with(active, name, &file).unwrap();
            let found = (bounds(&runtime, "blocking").0, runtime.job("digest").is_some());
            assert_eq!(found, expected, "{active}: {file}");
        }
    }
}

#[test]
fn other_comments_do_not_split_a_properties_file() {
    for comment in ["#----", " #---", "#--- x"] {
        let file = format!("{ON_PROFILE}=test\n{comment}\n{CORE_SIZE}=1");
        assert_eq!(core_size("a.properties", file), 8, "{comment}");
    }
}

#[test]
fn conditions_are_expressions_and_lists() {
    let cases = [
        ("a", "a", "A"),
        ("default", "", "a"),
        ("'!a'", "b", "a, b"),
        ("a & b", "b,a", "a"),
        ("a|b", "b", "c"),
        ("a & (b | !c)", "a", "a,c"),
        ("'!(a & b) & !!c'", "a,c", "a,b,c"),
        ("a, b & c", "a", "b"),
        ("[a, b]", "b", "c"),
    ];
    for (condition, yes, no) in cases {
        assert_eq!((applies(condition, yes), applies(condition, no)), (true, false), "{condition}");
    }
}

#[test]
fn a_malformed_condition_is_refused() {
    let deep = format!("{}a", "(".repeat(1000));
    for condition in ["a & b | c", "a &", "(a", "a)", "a b", "'!'", "()", "!prod", "''", &deep] {
        let error = load("a.yml", format!("{ON_PROFILE}: {condition}\na: 1")).unwrap_err();
        assert_mentions!(error, "a.yml", ON_PROFILE);
    }
    let error = load("a.yml", "a: 1\n---\nspring.profiles: !prod\na: 2").unwrap_err();
    assert_mentions!(error, "a.yml", "quote one that starts with `!`");
}

#[test]
fn a_file_can_activate_include_and_group_profiles() {
    let cases = [
        ("active: [a, b]", "a, b"),
        ("active: '${stage:a}'", "a"),
        ("default: 'a,b'", "a, b"),
        ("default: a, active: b", "b"),
        ("include: [a], active: b", "a, b"),
        ("active: 'a,d', group: { a: [b, c], b: 'e,a' }", "a, b, e, c, d"),
        ("group.default: a", "default, a"),
    ];
    for (keys, profiles) in cases {
        let log = logged(|| load("a.yml", format!("spring.profiles: {{ {keys} }}")).unwrap()).1;
        assert_mentions!(log, &format!("profiles: {profiles};"));
    }
}

#[test]
fn a_higher_source_replaces_the_active_list_but_adds_to_the_included() {
    let enable = |builder: Builder| {
        let builder = builder.property("spring.profiles.active", "c");
        builder.property("spring.profiles.include", "d").enable().unwrap()
    };
    let file = "spring.profiles: { active: [a, b], include: e }";
    assert_mentions!(logged(|| with_file("a.yml", file, enable)).1, "profiles: d, e, c;");
}

#[test]
fn the_builder_adds_profiles_below_the_active_ones() {
    let log =
        |file| logged(|| with_file("a.yml", file, |all| all.profile("a").enable().unwrap())).1;
    assert_mentions!(log(""), "profiles: a;");
    assert_mentions!(log("spring.profiles.active: b"), "profiles: a, b;");
    assert_mentions!(
        builder().profile("a,b").enable().unwrap_err(),
        "`builder().profile`",
        "`a,b`"
    );
}

#[test]
fn a_named_file_has_profile_files_and_the_later_named_one_wins() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let write = |name, keys| std::fs::write(path(name), format!("task.execution.pool: {keys}"));
    write("a.yml", "{ core-size: 1, max-size: 10 }").unwrap();
    write("a-prod.yml", "{ core-size: 2, max-size: 20 }").unwrap();
    write("b.yml", "{ max-size: 30 }").unwrap();
    let builder = builder().settings_file(path("a.yml")).settings_file(path("b.yml"));
    let runtime = builder.property("spring.profiles.active", "prod").enable().unwrap();
    assert_eq!(bounds(&runtime, "blocking"), (2, 30, 10_000));
}

#[test]
fn the_older_spelling_of_the_condition_counts_too() {
    let file = format!("{CORE_SIZE}: 4\n---\nspring.profiles: test\n{CORE_SIZE}: 1");
    let size = |active| bounds(&load_with(active, "a.yml", &file).unwrap(), "blocking").0;
    assert_eq!((size("prod"), size("test")), (4, 1));
}

#[test]
fn a_document_under_a_condition_that_we_lack_is_left_out_with_a_warning() {
    let file = format!("spring.config.activate.on-weekdays: true\n{CORE_SIZE}: 1");
    let (size, log) = logged(|| core_size("a.yml", file));
    assert_eq!(size, 8);
    assert_mentions!(log, "WARN", "on-weekdays", "a.yml");
}

#[test]
fn a_profiles_document_cannot_choose_profiles() {
    let file = format!("{ON_PROFILE}: a\nspring.profiles.include: [b]");
    let error = load_with("a", "a.yml", &file).unwrap_err();
    assert_mentions!(error, "spring.profiles.include", "a.yml");
}

#[test]
fn a_bad_profile_name_is_refused_and_one_that_maven_left_is_skipped() {
    for name in ["../a", "dev prod", "${absent}"] {
        assert_mentions!(load_with(name, "a.yml", "").unwrap_err(), "spring.profiles.active");
    }
    let file = "spring.profiles.active: '@spring.profiles.active@'";
    let log = logged(|| load("a.yml", file).unwrap()).1;
    assert_mentions!(log, "WARN", "Maven", "profiles: default;");
}
