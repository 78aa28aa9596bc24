//! What depends on a whole process: its exit, signals, time zone and standard error.

use std::process::Command;

use async_exec_tests::assert_mentions;

fn probe(mode: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probe"));
    command.arg(mode);
    command
}

/// Its standard output and error.
fn run(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_call_without_enable_fails_and_says_why() {
    let (output, log) = run(&mut probe("not-enabled"));
    assert_eq!(output, "true\n");
    assert_mentions!(log, "`announce`", "probe.rs:", "call `async_exec_runtime::enable()`");
}

#[test]
fn without_a_subscriber_failures_go_to_standard_error() {
    assert_mentions!(run(&mut probe("default-handler")).1, "`fail`", "out of paper");
}

#[test]
fn any_thread_finds_the_only_instance() {
    assert_eq!(run(&mut probe("foreign-threads")).0, "from a thread\nfrom another runtime\n");
}

#[test]
fn an_early_return_from_main_loses_nothing() {
    assert_eq!(run(&mut probe("early-return")).0, "drained\n");
}

#[test]
fn a_stuck_function_does_not_hold_up_the_exit() {
    assert_eq!(run(&mut probe("stuck")).0, "1\n");
}

#[cfg(target_os = "linux")]
#[test]
fn calls_queue_for_the_threads_there_are_when_the_system_refuses_more() {
    let command =
        format!("ulimit -v 4000000 && exec '{}' few-threads", env!("CARGO_BIN_EXE_probe"));
    let (output, log) = run(Command::new("sh").args(["-c", &command]));
    assert_eq!(output, "100 true\n");
    assert_mentions!(log, "executor `blocking` got no thread");
}

#[test]
fn the_local_zone_needs_no_zone_files_and_is_never_silently_utc() {
    let local = |zone| run(probe("local-zone").env("TZ", zone).env("TZDIR", "/nowhere"));
    assert_eq!(local("Asia/Kolkata").0, "18:30:00\n");
    assert_mentions!(local("Mars/Olympus").1, "the host's zone is unknown", "Mars/Olympus");
}

/// A TZif file of version 1 for a zone that is always this many hours ahead of UTC.
fn tzif(hours: i32) -> Vec<u8> {
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    [&b"TZif"[..], &[0; 16], &counts, &(hours * 3600).to_be_bytes(), b"\0\0NEW\0"].concat()
}

#[test]
fn a_setting_chooses_the_zone_rules_of_the_host() {
    let host = tempfile::tempdir().unwrap();
    std::fs::create_dir(host.path().join("Asia")).unwrap();
    std::fs::write(host.path().join("tzdata.zi"), "# version 2099z\n").unwrap();
    std::fs::write(host.path().join("Asia/Tokyo"), tzif(10)).unwrap();
    std::fs::write(host.path().join("Asia/Newtown"), tzif(3)).unwrap();
    let with = |rules, zone| {
        let mut command = probe("zone-rules");
        command.env("TZDIR", host.path()).env("ZONE", zone).env("TASK_SCHEDULING_ZONERULES", rules);
        command
    };
    let (output, log) = run(&mut with("", "Asia/Tokyo"));
    assert_mentions!(output, "15:00:00 20", "(bundled)");
    assert_mentions!(log, "time zone rules: 20");
    let (output, log) = run(&mut with("host", "Asia/Tokyo"));
    assert_mentions!(output, "14:00:00 2099z");
    assert_mentions!(log, "time zone rules: 2099z");

    assert_mentions!(run(&mut with("host", "Asia/Newtown")).0, "21:00:00");
    assert_mentions!(
        run(with("host", "UTC").env("TASK_JOBS_JOB_ZONE", "Asia/Newtown")).0,
        "21:00:00"
    );
    assert_mentions!(run(&mut with("bundled", "Asia/Newtown")).1, "Asia/Newtown", "zone-rules");
    assert_mentions!(run(&mut with("host", "Asia/Seoul")).1, "Asia/Seoul", "2099z", "tzdata");
    assert_mentions!(run(&mut with("host", "Asia/../Asia/Newtown")).1, "unknown time zone");
    assert_mentions!(
        run(with("host", "UTC").env("TZDIR", "/nowhere")).1,
        "no zone rules in /nowhere"
    );
}

#[cfg(unix)]
#[test]
fn a_signal_stops_the_ticks_but_lets_a_request_in_flight_make_its_call() {
    use std::io::{BufRead, BufReader, Write, read_to_string};

    for signal in ["TERM", "INT"] {
        let mut server = probe("serve").stdout(std::process::Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut client = std::net::TcpStream::connect(lines.next().unwrap()).unwrap();
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert_eq!(lines.next().unwrap(), "in flight");
        run(Command::new("sh").args(["-c", &format!("kill -{signal} {}", server.id())]));
        assert_mentions!(read_to_string(client).unwrap(), "accepted: true, ticks: false");
        assert_eq!(lines.next().unwrap(), "drained");
        assert!(server.wait().unwrap().success());
    }
}
