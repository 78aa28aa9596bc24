//! A database server in a temporary directory, on a free loopback port.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Kills the server when its input closes, so that none outlives the tests however they end.
const WARDEN: &str = r#"signal=$1 dir=$2; shift 2
"$@" >>"$dir/log" 2>&1 &
read -r order; kill -s "$signal" $!; wait $!
[ "$order" = keep ] || rm -rf "$dir""#;

/// A back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the products' names")]
pub enum Kind {
    Sqlite,
    Postgres,
    MySql,
    Redis,
}

/// Dropping it stops the server and deletes its data.
pub struct Server {
    kind: Kind,
    dir: PathBuf,
    port: u16,
    /// PostgreSQL refuses to run as root.
    user: Option<(u32, u32)>,
    warden: Option<Child>,
}

fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let places = versions.map(|version| version.path().join("bin"));
    let places = places.chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
    places.map(|place| place.join(name)).find(|file| file.is_file()).unwrap_or_else(|| {
        panic!("`{name}` is missing; install Debian's postgresql, mariadb-server and redis-server")
    })
}

fn postgres_user() -> (u32, u32) {
    let id = |flag| {
        let output = Command::new("id").args([flag, "postgres"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("a `postgres` user")
    };
    (id("-u"), id("-g"))
}

impl Server {
    /// Returns once it accepts requests.
    pub fn start(kind: Kind) -> Self {
        let dir = tempfile::Builder::new().prefix("async-exec-").tempdir().unwrap();
        let is_root = dir.path().metadata().unwrap().uid() == 0;
        let user = (is_root && kind == Kind::Postgres).then(postgres_user);
        if let Some((uid, gid)) = user {
            std::os::unix::fs::chown(&dir, Some(uid), Some(gid)).unwrap();
        }
        let mut server = Self { kind, dir: dir.path().to_owned(), port: 0, user, warden: None };
        server.initialize();
        server.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        server.resume();
        let _ = dir.keep();
        server
    }

    /// The URL of one of its databases.
    pub fn url(&self, database: &str) -> String {
        let port = self.port;
        match self.kind {
            Kind::Postgres => format!("postgres://postgres@127.0.0.1:{port}/{database}"),
            Kind::MySql => format!("mysql://root@127.0.0.1:{port}/{database}"),
            Kind::Redis | Kind::Sqlite => format!("redis://127.0.0.1:{port}"),
        }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command.current_dir(&self.dir);
        command
    }

    fn mariadb_options(&self) -> [String; 5] {
        let dir = self.dir.display();
        [
            "--no-defaults".to_owned(),
            format!("--datadir={dir}/data"),
            format!("--tmpdir={dir}"),
            "--innodb-log-file-size=16M".to_owned(),
            // Far from UTC, to catch a statement that depends on the server's zone.
            "--default-time-zone=+09:00".to_owned(),
        ]
    }

    fn initialize(&self) {
        let output = match self.kind {
            Kind::Postgres => (self.command(program("initdb")))
                .args("-D data -U postgres -A trust -E UTF8 --locale=C --no-sync".split(' '))
                .output(),
            Kind::MySql => (self.command(program("mariadb-install-db")))
                .args(self.mariadb_options())
                .args(["--auth-root-authentication-method=normal", "--skip-test-db"])
                .output(),
            Kind::Redis | Kind::Sqlite => return,
        };
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Starts it again after [`crash`](Self::crash), with its data and on its port.
    pub fn resume(&mut self) {
        let (port, log) = (self.port.to_string(), self.dir.join("log"));
        let mut command = self.command("sh");
        // SIGKILL would leave PostgreSQL's children behind. SIGQUIT ends them with no checkpoint.
        let signal = if self.kind == Kind::Postgres { "QUIT" } else { "KILL" };
        command.args(["-c", WARDEN, "warden", signal]).arg(&self.dir);
        let ready = match self.kind {
            Kind::Postgres => {
                command.arg(program("postgres")).args(["-D", "data", "-p", &port, "-k", ""]);
                command.args("-h 127.0.0.1 -N 400 -c timezone=Asia/Tokyo".split(' '));
                "ready to accept connections"
            }
            Kind::MySql => {
                command.arg(program("mariadbd")).args(self.mariadb_options());
                command.args(["--bind-address=127.0.0.1", "--max-connections=400", "--user=root"]);
                command.args(["--port", &port]).arg("--socket").arg(self.dir.join("socket"));
                "ready for connections"
            }
            Kind::Redis => {
                command.arg(program("redis-server")).args(["--bind", "127.0.0.1", "--port", &port]);
                command.args(["--appendonly", "yes"]);
                "Ready to accept connections"
            }
            Kind::Sqlite => panic!("SQLite has no server"),
        };
        let _ = std::fs::remove_file(&log);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        self.warden = Some(command.process_group(0).spawn().unwrap());
        let began = Instant::now();
        loop {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            if log.contains(ready) {
                return;
            }
            assert!(began.elapsed() < crate::PATIENCE, "{:?} did not start:\n{log}", self.kind);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Stops it with no chance to write anything more.
    pub fn crash(&mut self) {
        self.stop("keep");
    }

    fn stop(&mut self, order: &str) {
        if let Some(mut warden) = self.warden.take() {
            writeln!(warden.stdin.take().unwrap(), "{order}").unwrap();
            warden.wait().unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}
