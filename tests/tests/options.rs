//! The lists of options in the manual and in the macros' documentation follow the one table.
//! `OPTIONS=overwrite` renews them.

use std::path::Path;

use async_exec_core::options::{Kind, Place, Spec, TABLE};
use async_exec_runtime::{Job, Schedule, builder};

const ATTRIBUTES: [(&str, &[Place]); 3] = [
    ("async_task", &[Place::Task]),
    ("scheduled", &[Place::Trigger, Place::Job]),
    ("durable_task", &[Place::Durable]),
];

/// The file's one table must be `table`.
fn check(file: &str, table: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    let rows = text.split_inclusive('\n').filter(|line| line.starts_with('|')).collect::<String>();
    if std::env::var("OPTIONS").is_ok_and(|mode| mode == "overwrite") {
        std::fs::write(&path, text.replace(&rows, table)).unwrap();
    } else {
        assert_eq!(rows, table, "{file}");
    }
}

#[test]
fn each_macro_lists_its_options() {
    for (attribute, places) in ATTRIBUTES {
        let specs = TABLE.iter().filter(|spec| spec.stands_in(places));
        let rows = specs.map(|spec| format!("| `{}` | {} |\n", spec.name, spec.meaning));
        let table = format!("| option | meaning |\n|---|---|\n{}", rows.collect::<String>());
        check(&format!("async-exec-macros/options/{attribute}.md"), &table);
    }
}

#[test]
fn the_manual_lists_every_option() {
    let row = |spec: &Spec| {
        let marks = ATTRIBUTES.map(|(_, places)| if spec.stands_in(places) { "yes" } else { "" });
        format!("| `{}` | {} | {} |\n", spec.name, marks.join(" | "), spec.meaning)
    };
    let head = "| option | task | job | durable | meaning |\n|---|---|---|---|---|\n";
    check(
        "docs/reference/options.md",
        &format!("{head}{}", TABLE.iter().map(row).collect::<String>()),
    );
}

#[tokio::test]
async fn settings_read_every_option_of_a_job() {
    for spec in TABLE.iter().filter(|spec| spec.stands_in(&[Place::Trigger, Place::Job])) {
        let job = Job::blocking("job", Schedule::cron("@daily").unwrap(), |_| ());
        let value = if matches!(spec.kind, Kind::Name | Kind::LockName) { "\u{1}" } else { "bad" };
        let key = format!("task.jobs.job.{}", spec.name);
        let error = builder().job(job).property(&key, value).enable().unwrap_err().to_string();
        assert!(error.contains(&key), "{error}");
        assert_eq!(error.contains("unknown key"), !spec.is_setting(), "{error}");
    }
}
