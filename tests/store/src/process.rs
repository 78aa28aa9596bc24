//! Real replica processes, and what they print.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tokio::sync::mpsc;

/// What a replica printed: a word and a number. The word is `exit` when it has ended.
#[derive(Clone, Debug)]
pub struct Line {
    /// The replica, in the order of spawning.
    pub from: usize,
    /// What happened.
    pub word: String,
    /// To which tick or task.
    pub number: i64,
}

/// Replicas on one store. Dropping it kills them.
pub struct Fleet {
    program: &'static str,
    url: String,
    children: Vec<Child>,
    sender: mpsc::UnboundedSender<Line>,
    lines: mpsc::UnboundedReceiver<Line>,
}

fn libfaketime() -> PathBuf {
    let places = std::fs::read_dir("/usr/lib").into_iter().flatten().flatten();
    let mut files = places.map(|place| place.path().join("faketime/libfaketimeMT.so.1"));
    files.find(|file| file.is_file()).expect("libfaketime is missing; install Debian's package")
}

impl Fleet {
    /// None yet.
    pub fn new(program: &'static str, url: &str) -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        Self { program, url: url.to_owned(), children: Vec::new(), sender, lines }
    }

    /// Starts a replica whose clock is `skew` seconds ahead, and returns its number.
    pub fn spawn(&mut self, role: &str, skew: f64) -> usize {
        self.spawn_program(self.program, role, skew)
    }

    /// The same for a replica of another release.
    pub fn spawn_program(&mut self, program: &str, role: &str, skew: f64) -> usize {
        let mut command = Command::new(program);
        command.args([role, &self.url]).stdin(Stdio::piped()).stdout(Stdio::piped());
        if skew != 0.0 {
            command.env("LD_PRELOAD", libfaketime()).env("FAKETIME", format!("{skew:+}"));
            command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        let (from, sender) = (self.children.len(), self.sender.clone());
        self.children.push(command.spawn().unwrap());
        let output = BufReader::new(self.children[from].stdout.take().unwrap());
        std::thread::spawn(move || {
            for line in output.lines().map(Result::unwrap).chain(["exit 0".to_owned()]) {
                let (word, number) = line.split_once(' ').unwrap();
                let line = Line { from, word: word.to_owned(), number: number.parse().unwrap() };
                let _ = sender.send(line);
            }
        });
        from
    }

    /// Sends a signal by name, such as `KILL`, `STOP` or `CONT`.
    pub fn signal(&self, replica: usize, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.children[replica].id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Asks a replica to shut down in good order.
    pub fn dismiss(&mut self, replica: usize) {
        self.children[replica].stdin = None;
    }

    /// The next line from any replica.
    pub async fn next(&mut self) -> Line {
        crate::soon("a replica to print", self.lines.recv()).await.unwrap()
    }

    /// The next line with this word, dropping those before it.
    pub async fn next_of(&mut self, word: &str) -> Line {
        loop {
            let line = self.next().await;
            if line.word == word {
                return line;
            }
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
