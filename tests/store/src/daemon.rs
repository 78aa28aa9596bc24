//! A background program that never outlives the tests.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Kills the program when its input closes, however the tests end.
const WARDEN: &str = r#"signal=$1 dir=$2; shift 2
"$@" >>"$dir/log" 2>&1 &
read -r order; kill -s "$signal" $!; wait $!
[ "$order" = keep ] || rm -rf "$dir""#;

/// It has a temporary directory and a free loopback port. Dropping it stops it and deletes its data.
pub(crate) struct Daemon {
    pub(crate) dir: PathBuf,
    pub(crate) port: u16,
    user: Option<(u32, u32)>,
    warden: Option<Child>,
}

pub(crate) fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let places = versions.map(|version| version.path().join("bin"));
    let places = places.chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
    places.map(|place| place.join(name)).find(|file| file.is_file()).unwrap_or_else(|| {
        panic!(
            "`{name}` is missing; install the packages that docs/reference/project-tests.md names"
        )
    })
}

fn postgres_user() -> (u32, u32) {
    let id = |flag| {
        let output = Command::new("id").args([flag, "postgres"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("a `postgres` user")
    };
    (id("-u"), id("-g"))
}

impl Daemon {
    /// Not started yet. A program that `refuses_root` runs as `postgres` in root's stead.
    pub(crate) fn new(refuses_root: bool) -> Self {
        let dir = tempfile::Builder::new().prefix("async-exec-").tempdir().unwrap().keep();
        let user = (refuses_root && dir.metadata().unwrap().uid() == 0).then(postgres_user);
        let daemon = Self { dir, port: 0, user, warden: None };
        daemon.own(&daemon.dir);
        daemon
    }

    /// As late as possible, since anyone may take the port until the program listens.
    pub(crate) fn pick_port(&mut self) {
        self.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    }

    pub(crate) fn own(&self, file: &Path) {
        if let Some((uid, gid)) = self.user {
            std::os::unix::fs::chown(file, Some(uid), Some(gid)).unwrap();
        }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command.current_dir(&self.dir);
        command
    }

    /// Runs another program to its end. `arguments` are split at white space.
    pub(crate) fn run(&self, program: &Path, arguments: &str) {
        let output = self.command(program).args(arguments.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Returns once its log says `ready`.
    pub(crate) fn start(
        &mut self,
        program: &Path,
        arguments: &str,
        stop_signal: &str,
        ready: &str,
    ) {
        let log = self.dir.join("log");
        let _ = std::fs::remove_file(&log);
        let mut command = self.command("sh".as_ref());
        command.args(["-c", WARDEN, "warden", stop_signal]).arg(&self.dir);
        command.arg(program).args(arguments.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        self.warden = Some(command.process_group(0).spawn().unwrap());
        let began = Instant::now();
        loop {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            if log.contains(ready) {
                return;
            }
            assert!(began.elapsed() < crate::PATIENCE, "{program:?} did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.join("log")).unwrap()).into_owned()
    }

    /// Its data stays.
    pub(crate) fn kill(&mut self) {
        if let Some(mut warden) = self.warden.take() {
            writeln!(warden.stdin.take().unwrap(), "keep").unwrap();
            warden.wait().unwrap();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}
