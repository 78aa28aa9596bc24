//! YAML, TOML and properties, as people write and save them.

use async_exec_runtime::builder;
use async_exec_tests::assert_mentions;

use crate::{CORE_SIZE, bounds, core_size, load};

#[test]
fn every_way_to_write_and_save_a_file_gives_the_same_result() {
    let files = [
        ("a.yml", "task:\n  execution:\n    pool:\n      coreSize: 3\n      max_size: '4'\n"),
        (
            "a.YAML",
            "---\n# Größe\nspring.task.execution:\n  pool.core-size: \"3\"\n  pool.maxSize: 4",
        ),
        ("a.toml", "[spring.task.execution.pool]\ncore_size = 3\nmax-size = \"4\"\n"),
        ("a.toml", "\"task.execution.pool.core-size\" = 3\ntask.execution.pool.maxSize = 4"),
        (
            "a.properties",
            "task.execution.pool.coreSize : 3 \n! c\n  task.execution.pool.max_size 4",
        ),
    ];
    for (name, text) in files {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &utf16] {
            assert_eq!(bounds(&load(name, bytes).unwrap(), "blocking"), (3, 4, 10_000), "{text}");
        }
    }
    for name in ["a.yml", "a.toml", "a.properties"] {
        assert_eq!(bounds(&load(name, "# nothing\n").unwrap(), "blocking"), (8, 8, 10_000));
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let refusal = |name, text: &str| load(name, text).unwrap_err();
    assert_mentions!(
        refusal("app.yml", "spring.task.execution.pool.core-sise: 8"),
        "app.yml",
        "`spring.task.execution.pool.core-sise`",
        "`task.execution.pool.core-size`",
    );
    let pool = |keys| refusal("a.yml", &format!("task.execution.pool: {{ {keys} }}"));
    assert_mentions!(pool("core-size: -1"), "`task.execution.pool.core-size` in ", "-1");
    assert_mentions!(pool("max-size: 0"), "max-size");
    assert_mentions!(pool("core-size: 9, max-size: 2"), "`core_size` is 9");
    assert_mentions!(pool("core-size: 99999999"), "100000");
    assert_mentions!(pool("queue-capacity: 1e99"), "queue-capacity", "`unbounded`");
    assert_mentions!(pool("core-size: 1, coreSize: 2"), "one key with two values");
    assert_mentions!(pool("keep-alive: soon"), "keep-alive", "soon");
    assert_mentions!(refusal("a.toml", "[task"), "a.toml", "line 1");
    assert_mentions!(refusal("a.json", "{}"), "must end in .toml");
    assert_mentions!(refusal("a.yml", &"#".repeat(2 << 20)), "a.yml", "1 MiB");
    assert_mentions!(builder().settings_file("absent.toml").enable().unwrap_err(), "absent.toml");
}

#[test]
fn yaml_merge_keys_are_merged_and_lose_to_the_mappings_own() {
    let files = [
        format!("d: &d {{ size: 3 }}\napp:\n  <<: *d\n{CORE_SIZE}: ${{app.size:9}}"),
        "d: &d { task.execution.pool.core-size: 3 }\nspring:\n  <<: *d".to_owned(),
        "d: &d { core-size: 3 }\ntask.execution.pool:\n  <<: *d".to_owned(),
        "d: &d { core-size: 5 }\ntask.execution.pool:\n  core-size: 3\n  <<: *d".to_owned(),
        "d: &d { core-size: 3 }\ne: &e { core-size: 5 }\ntask.execution.pool:\n  <<: [*d, *e]"
            .to_owned(),
    ];
    for file in files {
        assert_eq!(core_size("a.yml", &file), 3, "{file}");
    }
}

#[test]
fn numbers_may_be_grouped_and_lists_have_indexes() {
    for (name, is) in [("a.yml", ":"), ("a.toml", " =")] {
        let file = format!(
            "sizes{is} [3, 4]\n{CORE_SIZE}{is} \"${{sizes[0]:9}}\"\n\
             task.execution.pool.max-size{is} 0x10\ntask.execution.pool.queue-capacity{is} 20_000"
        );
        assert_eq!(bounds(&load(name, file).unwrap(), "blocking"), (3, 16, 20_000));
    }
    assert_eq!(core_size("a.yml", format!("a: [{{ n: 2 }}]\n{CORE_SIZE}: ${{a[0].n}}")), 2);
}

#[test]
fn no_yaml_of_the_applications_own_is_in_the_way() {
    let own = "a: .inf\nb: 1e999\nc: 123456789012345678901234567890123456789012\n404: x\nnull: y\n\
               true: z\nd: !vault abc\ne: !!binary /w==\nf: 2026-01-01\ng: []\nh: {}\ni:\nj: 007\n\
               task:\n  execution:\n";
    assert_eq!(core_size("a.yml", format!("{own}{CORE_SIZE}: 3")), 3);
    let reuse = "- *d\n".repeat(500);
    assert_eq!(core_size("a.yml", format!("d: &d x\nall:\n{reuse}{CORE_SIZE}: 3")), 3);
}

#[test]
fn properties_are_read_as_java_reads_them() {
    let thread_name = |lines: &str| {
        let runtime =
            load("a.properties", lines.replace("KEY", "task.execution.thread-name-prefix"));
        let name = || std::thread::current().name().unwrap().to_owned();
        runtime.unwrap().executor("blocking").unwrap().submit(name).blocking_join().unwrap()
    };
    let cases = [
        ("# C:\\users\\\nKEY=a", "a1"),
        ("! \\uD83D\\uDE00\nKEY=\\uD83D\\uDE00\\u00e9", "😀é1"),
        ("lone=\\uD83D\nKEY=a", "a1"),
        ("KEY=a\\\r\n   #b\\\\\rother=c", "a#b\\1"),
        ("KEY \t= a=b:\\c\\tx", "a=b:c\tx1"),
        ("a\\ b\\=c=x\nKEY ${a b=c}\\", "x1"),
        ("KEY=a\nKEY=b", "b1"),
    ];
    for (lines, name) in cases {
        assert_eq!(thread_name(lines), name, "{lines}");
    }
    let error = load("a.properties", "\ndir=C:\\users").unwrap_err();
    assert_mentions!(error, "a.properties", "line 2", "`\\u`");
}

#[test]
fn what_maven_has_not_filled_in_is_named_as_such() {
    let error = load("a.yml", "app:\n  version: @project.version@").unwrap_err();
    assert_mentions!(error, "a.yml", "line 2", "Maven");
    let error = load("a.properties", format!("{CORE_SIZE}=@pool.size@")).unwrap_err();
    assert_mentions!(error, CORE_SIZE, "Maven");
    assert_eq!(core_size("a.properties", "version=@project.version@"), 8);
}

#[test]
fn an_error_gives_the_line_and_never_its_text() {
    let files = [
        ("a.yml", "a: 1\npassword: \"hunter2"),
        ("a.yml", "a: 1\npassword: *hunter2"),
        ("a.yml", "a: 1\npassword: !!int hunter2"),
        ("a.yml", "a: 1\npassword: hunter2: x"),
        ("a.yml", "password: hunter2\npassword: hunter2"),
        ("a.yml", "---\nhunter2"),
        ("a.toml", "a = 1\npassword = hunter2"),
        ("a.toml", "a = 1\npassword = \"hunter2"),
        ("a.properties", "a=1\npassword=\\uhunter2"),
    ];
    for (name, text) in files {
        let error = load(name, text).unwrap_err().to_string();
        assert!(error.contains("line 2") && !error.contains("hunt"), "{text}: {error}");
    }
}

#[test]
fn utf_16_without_its_mark_is_refused() {
    let bytes = Vec::from_iter(format!("{CORE_SIZE}=3").encode_utf16().flat_map(u16::to_le_bytes));
    assert_mentions!(load("a.properties", bytes).unwrap_err(), "a.properties", "UTF-8");
}

#[test]
fn files_past_the_limits_are_refused_by_name() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let long = "k".repeat(100_000);
    let dotted_table = format!("{}a = {{", "a.".repeat(78));
    let files = [
        ("a.toml", format!("{}{}", dotted_table.repeat(79), "}".repeat(79)), "64 levels"),
        ("a.yml", format!("a0: &a0 x\n{}", String::from_iter((1..=9).map(level))), "aliases"),
        ("a.yml", format!("a: &a {long}\nb: [{}]", "*a,".repeat(5000)), "16 MiB"),
        ("a.yml", format!("a: {}", "[".repeat(5000)), "64 levels"),
        ("a.yml", format!("a:\n{}x", "- ".repeat(5000)), "64 levels"),
        ("a.yml", String::from_iter((0..1000).map(|n| " ".repeat(n) + "a:\n")), "64 levels"),
        ("a.yml", "a: 1\n---\n".repeat(2000), "1000 documents"),
        ("a.properties", "a=1\n#---\n".repeat(2000), "1000 documents"),
        ("a.toml", format!("{}a = 1", "a.".repeat(100_000)), "64 levels"),
        ("a.toml", format!("[{}a]", "a.".repeat(100_000)), "64 levels"),
        ("a.toml", format!("a = {}", "[".repeat(5000)), "64 levels"),
        ("a.toml", format!("{}a = 1", "a.".repeat(70)), "64 levels"),
        ("a.toml", format!("{long} = [{}]", "1,".repeat(5000)), "16 MiB"),
    ];
    for (name, text, limit) in files {
        assert_mentions!(load(name, text).unwrap_err(), name, limit);
    }
    let deepest = String::from_iter((0..64).map(|n| " ".repeat(n) + "a:\n"));
    assert_eq!(core_size("a.yml", deepest), 8);
}
