//! The parts of statements that differ with the tables and with the call.

use crate::model::Duplicate;

/// In the `priority` column: that of the task's attribute or settings, which each worker knows.
pub(super) const OWN_PRIORITY: i64 = 1_000_000;

/// Keeps each `[[fragment]]` only if the second migration's columns are to be used, and each
/// `[[!fragment]]` only if they are not.
pub(super) fn with_columns(template: &str, is_extended: bool) -> String {
    let mut pieces = template.split("[[");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (fragment, rest) = piece.split_once("]]").expect("our own statement");
        match fragment.strip_prefix('!') {
            Some(fragment) if !is_extended => text += fragment,
            None if is_extended => text += fragment,
            _ => {}
        }
        text += rest;
    }
    text
}

/// MySQL assigns from left to right, so whatever is read is assigned after that.
const RUN_AGAIN: &str = "
    priority = CASE WHEN twin.state = 'running' AND twin.next_payload IS NULL
                    THEN excluded.priority ELSE twin.priority END,
    next_limit_key = CASE WHEN twin.state = 'running' AND twin.next_payload IS NULL
                          THEN excluded.limit_key ELSE twin.next_limit_key END,
    next_due_at = CASE WHEN twin.state = 'running' AND twin.next_payload IS NULL
                       THEN excluded.due_at ELSE twin.next_due_at END,
    next_payload = CASE WHEN twin.state = 'running' AND twin.next_payload IS NULL
                        THEN excluded.payload ELSE twin.next_payload END";
const REPLACE: &str = "
    next_limit_key = CASE WHEN twin.state = 'running' THEN excluded.limit_key END,
    next_due_at = CASE WHEN twin.state = 'running' THEN excluded.due_at END,
    next_payload = CASE WHEN twin.state = 'running' THEN excluded.payload END,
    due_at = CASE WHEN twin.state = 'running' THEN twin.due_at ELSE excluded.due_at END,
    payload = CASE WHEN twin.state = 'running' THEN twin.payload ELSE excluded.payload END,
    limit_key = CASE WHEN twin.state = 'running' THEN twin.limit_key ELSE excluded.limit_key END,
    attempts = CASE WHEN twin.state = 'running' THEN twin.attempts ELSE 0 END,
    crashes = CASE WHEN twin.state = 'running' THEN twin.crashes ELSE 0 END,
    priority = excluded.priority,
    state = CASE WHEN twin.state = 'running' THEN 'running' ELSE 'ready' END";

/// The assignments that merge a call, `excluded`, into the row of its `twin`. They lock that row
/// even if they change nothing, so it is neither claimed nor ended before the call is committed.
pub(super) fn merge(rule: Duplicate) -> Option<&'static str> {
    match rule {
        Duplicate::Skip => None,
        Duplicate::RunAgain => Some(RUN_AGAIN),
        Duplicate::Replace => Some(REPLACE),
    }
}

/// The end of an `INSERT INTO async_exec_task AS twin`, on PostgreSQL and SQLite.
pub(super) fn on_conflict(rule: Duplicate) -> String {
    let action = merge(rule).map_or("NOTHING".to_owned(), |merge| format!("UPDATE SET {merge}"));
    format!(" ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO {action}")
}
