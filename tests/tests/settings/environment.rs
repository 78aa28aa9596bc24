//! Variables and the working directory, which need a process of their own.

use std::process::Command;

use async_exec_tests::assert_mentions;

use crate::CORE_SIZE;

/// The bounds of `blocking` and the log, from a program started among these files.
fn run(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (String, String) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let mut probe = Command::new(env!("CARGO_BIN_EXE_probe"));
    probe.arg("settings").current_dir(&directory).envs(variables.iter().copied());
    let output = probe.output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_environment_overrides_the_files_in_the_working_directory() {
    let toml = "[task.execution.pool]\ncore-size = 1\nmax-size = 2\nqueue-capacity = 3";
    let files =
        [("application.toml", toml), ("application.properties", "task.execution.pool.max-size=20")];
    for key in ["SPRING_TASK_EXECUTION_POOL_CORESIZE", "TASK_EXECUTION_POOL_CORE_SIZE", CORE_SIZE] {
        assert_eq!(run(&files, &[(key, "10")]).0, "10 20 Some(3)\n", "{key}");
    }
    let misspelt = run(&files, &[("TASK_EXECUTION_POOL_CORESIZ", "10")]).1;
    assert_mentions!(misspelt, "did you mean `TASK_EXECUTION_POOL_CORESIZE`");
}

#[test]
fn a_variable_picks_the_profile() {
    let file = format!(
        "{CORE_SIZE}: 4\n---\nspring.config.activate.on-profile: dev\n{CORE_SIZE}: 2\n---\n"
    );
    let with = |key| run(&[("application.yml", &file)], &[(key, "dev")]).0;
    assert_eq!(with("SPRING_PROFILES_ACTIVE"), "2 2 Some(10000)\n");
    assert_eq!(with("SPRING_PROFILES_INCLUDE_0"), "2 2 Some(10000)\n");
    assert_eq!(with("PROFILES_ACTIVE"), "4 4 Some(10000)\n");
}

#[test]
fn files_are_read_in_boots_order() {
    let rising = [
        "application.yml",
        "application.properties",
        "config/application.yml",
        "config/a/application.yml",
        "config/b/application.yml",
        "application-prod.yml",
        "config/application-prod.properties",
        "application-eu.yml",
    ];
    let texts = Vec::from_iter((1..=rising.len()).map(|size| format!("{CORE_SIZE}: {size}")));
    for count in 1..=rising.len() {
        let mut files = vec![("application-test.yml", "["), ("config/..data/application.yml", "[")];
        files.extend(rising.into_iter().zip(texts.iter().map(String::as_str)).take(count));
        let (output, log) = run(&files, &[("SPRING_PROFILES_ACTIVE", "prod,eu")]);
        assert_eq!(output, format!("{count} {count} Some(10000)\n"), "{log}");
        let names = format!("profiles: prod, eu; files: {}\n", rising[..count].join(", "));
        assert_mentions!(log.replace('\\', "/"), &names);
    }
}

#[test]
fn every_source_that_boot_reads_from_a_file_or_a_variable_is_read() {
    let size = |size| format!("{CORE_SIZE}: {size}");
    let (two, three) = (&*size(2), &*size(3));
    let xml = format!(
        "<?xml version='1.0'?><!DOCTYPE properties SYSTEM 'http://java.sun.com/dtd/properties.dtd'>\
         <properties><comment>Hi</comment><entry key='{CORE_SIZE}'>3</entry></properties>"
    );
    let importing = |what| format!("{two}\nspring.config.import: {what}");
    let json = r#"{"spring":{"task.execution":{"pool":{"core-size":3}}},"list":[1,null]}"#;
    let on_kubernetes = format!("spring.config.activate.on-cloud-platform: kubernetes\n{three}");
    let kubernetes = [("KUBERNETES_SERVICE_HOST", "h"), ("KUBERNETES_SERVICE_PORT", "1")];
    type Pairs<'a> = &'a [(&'a str, &'a str)];
    let cases: [(Pairs, Pairs); 15] = [
        (&[], &[("SPRING_APPLICATION_JSON", json), ("TASK_EXECUTION_POOL_CORESIZE", "2")]),
        (
            &[
                ("application.yml", &importing("[optional:none.yml, more.yml]")),
                ("more.yml", three),
            ],
            &[],
        ),
        (
            &[
                ("config/application.yml", &importing("a/b.yml")),
                ("config/a/b.yml", "spring.config.import: ../application.yml,c.yml"),
                ("config/a/c.yml", three),
            ],
            &[],
        ),
        (&[("application.yml", &importing("'file:./plain[.yaml]'")), ("plain", three)], &[]),
        (
            &[
                ("application.yml", &importing("configtree:tree/")),
                ("tree/task/execution.pool.core-size", "3\n"),
            ],
            &[],
        ),
        (
            &[
                ("application.yml", &importing("more.yml")),
                ("more.yml", "spring.profiles.active: eu"),
                ("more-eu.yml", three),
            ],
            &[],
        ),
        (&[("application.yml", two), ("more.yml", three)], &[("SPRING_CONFIG_IMPORT", "more.yml")]),
        (
            &[("application.yml", "["), ("etc/application.yml", three)],
            &[("SPRING_CONFIG_LOCATION", "file:etc/")],
        ),
        (
            &[("application.yml", two), ("etc/a/application.properties", three)],
            &[("SPRING_CONFIG_ADDITIONALLOCATION", "optional:none/,etc/*/")],
        ),
        (
            &[("application.yml", "["), ("config/shop.yml", three)],
            &[("SPRING_CONFIG_NAME", "shop")],
        ),
        (&[("application.yml", three), ("application.yaml", two)], &[]),
        (&[("application.yml", two), ("application.xml", &xml)], &[]),
        (&[("application.yml", &format!("{two}\n---\n{on_kubernetes}"))], &kubernetes),
        (
            &[(
                "application.yml",
                &format!("{two}\nspring.main.cloud-platform: kubernetes\n---\n{on_kubernetes}"),
            )],
            &[],
        ),
        (
            &[("application.yml", &format!("{three}\n---\n{}", on_kubernetes.replace('3', "2")))],
            &[],
        ),
    ];
    let wrong = cases.iter().map(|(files, variables)| (files, run(files, variables)));
    let wrong =
        wrong.filter(|(_, (output, log))| output != "3 3 Some(10000)\n" || log.contains("WARN"));
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn a_source_that_is_missing_or_malformed_fails_the_start_without_its_values() {
    for (variable, value, cause) in [
        ("SPRING_CONFIG_LOCATION", "none.yml", "none.yml"),
        ("SPRING_CONFIG_IMPORT", "none/", "optional:"),
        ("SPRING_APPLICATION_JSON", r#"{"password": hunter2"#, "SPRING_APPLICATION_JSON"),
    ] {
        let (output, log) = run(&[], &[(variable, value)]);
        assert!(output.is_empty() && log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn a_source_that_is_no_file_gets_a_warning_without_its_value() {
    let files = [
        ("application.yml", "spring.config.import: configserver:http://me:hunter2@config"),
        ("config/application.YAML", ""),
    ];
    let variables =
        [("SPRING_TASK_EXECUTION_SECRET", "hunter2"), ("TASK_EXECUTION_POOL_WORKERS", "hunter2")];
    let (output, log) = run(&files, &variables);
    assert_eq!(output, "8 8 Some(10000)\n");
    let warnings = String::from_iter(log.lines().filter(|line| line.contains("WARN")));
    assert_mentions!(warnings, "spring.config.import", "application.YAML");
    variables.iter().for_each(|(name, _)| assert_mentions!(warnings, name));
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn a_location_that_is_no_file_leaves_the_working_directory_in_place() {
    let files = [("application.yml", "spring.task.execution.pool.core-size: 3")];
    let (output, log) = run(&files, &[("SPRING_CONFIG_LOCATION", "classpath:/application.yml")]);
    assert_eq!(output, "3 3 Some(10000)\n");
    assert_mentions!(log, "is no file");
}

#[test]
fn other_programs_variables_are_left_alone() {
    let names = ["ROLE", "ID", "PORT", "NODE", "SERVICE_HOST"];
    let names = names.map(|name| format!("TASK_EXECUTION_{name}"));
    let (output, log) = run(&[], &names.each_ref().map(|name| (name.as_str(), "12")));
    assert_eq!(output, "8 8 Some(10000)\n");
    assert!(!log.contains("TASK_EXECUTION"), "{log}");
}

#[test]
fn the_log_says_when_an_empty_variable_gave_way_to_the_default() {
    let file = format!("{CORE_SIZE}=${{WORKERS:5}}");
    let (output, log) = run(&[("application.properties", &file)], &[("WORKERS", "")]);
    assert_eq!(output, "5 5 Some(10000)\n");
    assert_eq!(log.matches("`WORKERS` in the environment is empty").count(), 1, "{log}");
    assert_mentions!(log, "default was taken");
}
