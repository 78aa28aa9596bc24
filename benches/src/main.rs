//! Runs us beside the peers, and prints medians and ratios.
//!
//! `cargo run --release -p async-exec-benches [part of a contest's name]…`
//!
//! Each measurement is a process of its own, so that CPU time and memory are its alone. The
//! contenders take turns, round after round. Lower is better for every figure.

mod async_tasks;
mod cron_search;
mod jobs;
mod measure;
mod paced;
mod plain_tasks;

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::measure::Figures;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

enum Contender {
    Rust(fn() -> Figures),
    /// The arguments of `JdkPool.java`.
    Java(&'static [&'static str]),
}

struct Contest {
    name: &'static str,
    rounds: usize,
    /// The ratios are to the first.
    contenders: Vec<(&'static str, Contender)>,
}

fn main() -> anyhow::Result<()> {
    let groups = [
        plain_tasks::contests,
        async_tasks::contests,
        paced::contests,
        jobs::contests,
        cron_search::contests,
    ];
    let contests: Vec<Contest> = groups.iter().flat_map(|group| group()).collect();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, contest, contender] = &arguments[..]
        && flag == "--measure"
    {
        let contest =
            contests.iter().find(|known| known.name == contest).context("no such contest")?;
        let found = contest.contenders.iter().find(|(name, _)| name == contender);
        let Some((_, Contender::Rust(measure))) = found else { anyhow::bail!("no such contender") };
        measure().iter().for_each(|(figure, value)| println!("{figure}={value}"));
        return Ok(());
    }
    ensure!(!cfg!(debug_assertions), "build the benchmark with `--release`");
    let is_chosen = |contest: &&Contest| {
        arguments.is_empty() || arguments.iter().any(|part| contest.name.contains(part))
    };
    contests.iter().filter(is_chosen).try_for_each(Contest::run)
}

impl Contest {
    fn run(&self) -> anyhow::Result<()> {
        println!("\n{} (medians of {})", self.name, self.rounds);
        let mut results = vec![Vec::new(); self.contenders.len()];
        for _ in 0..self.rounds {
            for ((name, contender), rounds) in self.contenders.iter().zip(&mut results) {
                rounds.extend(self.measure(name, contender)?);
            }
        }
        let first = medians(&results[0]);
        for ((name, _), rounds) in self.contenders.iter().zip(&results) {
            print!("  {name:24}");
            for (figure, value) in medians(rounds) {
                let base = first.iter().find(|(other, base)| *other == figure && *base > 0.0);
                let ratio = base.map(|(_, base)| format!("({:.2}×)", value / base));
                print!(" {value:9.2} {figure} {:9}", ratio.unwrap_or_default());
            }
            // The first figure again, against the first contender's of the same round.
            let ratios = rounds.iter().zip(&results[0]).map(|(own, first)| own[0].1 / first[0].1);
            match ratios.min_by(f64::total_cmp) {
                Some(least) => println!(" least in a round {least:.2}×"),
                None => println!(" not run: `java` is missing"),
            }
        }
        Ok(())
    }

    /// `None` if it needs Java, and there is none.
    fn measure(
        &self,
        name: &str,
        contender: &Contender,
    ) -> anyhow::Result<Option<Vec<(String, f64)>>> {
        let (program, arguments) = match contender {
            Contender::Rust(_) => (std::env::current_exe()?, vec!["--measure", self.name, name]),
            Contender::Java(arguments) => {
                let source = concat!(env!("CARGO_MANIFEST_DIR"), "/JdkPool.java");
                ("java".into(), [&[source], *arguments].concat())
            }
        };
        let output = match Command::new(program).args(arguments).stderr(Stdio::inherit()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            output => output?,
        };
        ensure!(output.status.success(), "`{name}` failed");
        let text = String::from_utf8(output.stdout)?;
        let figures = text.lines().filter_map(|line| line.split_once('='));
        figures.map(|(figure, value)| Ok(Some((figure.to_owned(), value.parse()?)))).collect()
    }
}

fn medians(rounds: &[Vec<(String, f64)>]) -> Vec<(&str, f64)> {
    let figures = rounds.first().into_iter().flatten().enumerate();
    let median =
        |at: usize| measure::quantile(rounds.iter().map(|round| round[at].1).collect(), 0.5);
    figures.map(|(at, (figure, _))| (&**figure, median(at))).collect()
}
