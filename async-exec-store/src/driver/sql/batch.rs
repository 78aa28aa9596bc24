//! Storing many tasks in one transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Value::{Text, Texts};
use super::enqueue::{DEADLINE, MAX_RACES, until_unblocked};
use super::{Dialect, Script, SqlDriver, VERSION};
use crate::driver::within;
use crate::model::{Duplicate, ErrorKind, NewTask, Result, StoreError, check_format};

/// Of one statement. SQLite binds up to 32,766 values, and MariaDB takes 16 MiB by default.
const MOST_TASKS: usize = 5000;
const MOST_BYTES: usize = 4 << 20;

const FIND_KEYS: &str =
    "SELECT dedup_key, id FROM async_exec_task WHERE name = {name} AND dedup_key IN ({keys});";

fn chunks(mut tasks: &[NewTask]) -> impl Iterator<Item = &[NewTask]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = tasks.iter().take(MOST_TASKS).take_while(|task| {
            bytes += task.name.len()
                + task.payload.len()
                + task.limit_key.len()
                + task.dedup_key.as_ref().map_or(0, String::len);
            bytes <= MOST_BYTES
        });
        tasks.split_off(..fitting.count().max(1))
    })
}

impl<DB: Dialect> SqlDriver<DB> {
    /// Two batches that take the same keys in opposite orders deadlock. So one that has lost a race
    /// takes them in sorted order from then on, though its calls then come due in that order too.
    pub(super) async fn commit_tasks(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        let has_lost = AtomicBool::new(false);
        until_unblocked::<DB, _, _>(|| async {
            if !has_lost.load(Relaxed) {
                let is_race = |error: &StoreError| {
                    has_lost.store(error.kind() == ErrorKind::LostRace, Relaxed)
                };
                return self.commit_in_order(tasks).await.inspect_err(is_race);
            }
            let mut sorted = Vec::from_iter(tasks.iter().cloned().zip(0..));
            sorted
                .sort_by_cached_key(|(task, _)| task.dedup_key.clone().map(|key| (task.name, key)));
            let (sorted, places): (Vec<_>, Vec<usize>) = sorted.into_iter().unzip();
            let ids = places.into_iter().zip(self.commit_in_order(&sorted).await?);
            Ok(BTreeMap::from_iter(ids).into_values().collect())
        })
        .await
    }

    /// Each statement has the deadline of a whole `enqueue`.
    async fn commit_in_order(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        let mut loan = within(DEADLINE, self.connections.begin()).await?;
        let version = Script::<DB>::new().then(VERSION, &[]);
        check_format(within(DEADLINE, version.run(loan.connection())).await?[0].int()?)?;
        let mut ids = Vec::with_capacity(tasks.len());
        for chunk in chunks(tasks) {
            if chunk.iter().all(|task| task.on_duplicate == Duplicate::Skip) {
                ids.extend(within(DEADLINE, insert::<DB>(loan.connection(), chunk)).await?);
                continue;
            }
            // One statement may not merge into a row twice.
            for task in chunk {
                ids.push(
                    within(DEADLINE, super::insert::<DB>(loan.connection(), task, false)).await?,
                );
            }
        }
        within(DEADLINE, DB::run(loan.connection(), DB::SQL.commit.to_owned())).await?;
        loan.give_back();
        Ok(ids)
    }
}

async fn insert<DB: Dialect>(
    connection: &mut DB::Connection,
    tasks: &[NewTask],
) -> Result<Vec<i64>> {
    let (keyed, plain): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.dedup_key.is_some());
    let mut new_ids = match plain.is_empty() {
        true => Vec::new(),
        false => DB::insert_many(connection, &plain).await?,
    };
    // Rows get their ids in the order that they are given.
    new_ids.sort_unstable();
    let (mut new_ids, by_key) = (new_ids.into_iter(), insert_keyed::<DB>(connection, keyed).await?);
    let ids = tasks.iter().map(|task| match &task.dedup_key {
        Some(key) => by_key.get(&(task.name, key.clone())).copied(),
        None => new_ids.next(),
    });
    ids.collect::<Option<_>>().ok_or_else(|| StoreError::bad_reply("too few ids"))
}

/// Returns the task that has each name and key, new or not.
async fn insert_keyed<DB: Dialect>(
    connection: &mut DB::Connection,
    mut tasks: Vec<&NewTask>,
) -> Result<HashMap<(&'static str, String), i64>> {
    let mut ids = HashMap::new();
    for _ in 0..MAX_RACES {
        if tasks.is_empty() {
            break;
        }
        DB::insert_many(connection, &tasks).await?;
        let mut keys = BTreeMap::<_, Vec<&str>>::new();
        tasks
            .iter()
            .for_each(|task| keys.entry(task.name).or_default().extend(task.dedup_key.as_deref()));
        let find = keys.iter().fold(Script::<DB>::new(), |script, (name, keys)| {
            script.then(FIND_KEYS, &[("name", Text(name)), ("keys", Texts(keys))])
        });
        for (&name, reply) in keys.keys().zip(find.run(connection).await?) {
            for row in &reply.rows {
                ids.insert((name, row.text(0)?), row.int(1)?);
            }
        }
        tasks.retain(|task| {
            !ids.contains_key(&(task.name, task.dedup_key.clone().unwrap_or_default()))
        });
    }
    Ok(ids)
}
