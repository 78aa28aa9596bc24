//! The section of durable tasks: the search, the names, the tabs and the list.

use async_exec_store::TaskCounts;
use maud::{Markup, html};

use super::task_list::TaskList;
use super::task_names::TaskNames;
use super::{View, widgets};
use crate::attention::Situation;
use crate::filter::{STATUSES, StateFilter};
use crate::store::patiently;
use crate::words::number;

/// The page says when its counts were made once they are this many seconds old.
const OLD_COUNT: i64 = 3;

pub(super) async fn section(view: &View<'_>, situation: &Situation) -> Markup {
    let (query, Some(store)) = (view.query, view.context.task_store()) else { return html! {} };
    let body = match (&situation.ping, query.filter().query()) {
        (Err(why), _) => html! { div .panel.flush { (widgets::unreadable(why)) } },
        (_, Err(problem)) => {
            html! { p .panel.error { "This search is refused: " (problem.message()) "." } }
        }
        (Ok(()), Ok(_)) => {
            let (list, counts, activity) = tokio::join!(
                TaskList::read(store, query),
                view.context.counter.count(store, query.search()),
                patiently(store.activity()),
            );
            let counts = counts.as_deref();
            html! {
                (TaskNames { view, situation, counts: counts.ok(), activity: activity.as_ref().ok() }.render())
                div #found .panel.flush {
                    (tabs(view, counts))
                    @match &list {
                        Ok(list) => (list.render(view, store, counts.ok())),
                        Err(why) => (widgets::unreadable(why)),
                    }
                }
            }
        }
    };
    html! {
        section #durable {
            header {
                h2 .wide { "Durable tasks" }
                (widgets::search("task-search", ["key", "before after names"], &query.key, "Task id or search key"))
                (widgets::search("error-search", ["error", "before after names"], &query.error, "Text in an error"))
            }
            (body)
        }
    }
}

fn tabs(view: &View<'_>, counts: Result<&TaskCounts, &String>) -> Markup {
    let query = view.query;
    let count = |counts: &TaskCounts, tab: StateFilter| -> u64 {
        let named =
            counts.names.iter().filter(|(name, _)| query.name.is_empty() || **name == query.name);
        named
            .flat_map(|(_, counts)| counts)
            .filter(|(status, _)| tab.admits(**status))
            .map(|(_, count)| count)
            .sum()
    };
    let ready = (query.tab() == StateFilter::Ready).then_some(StateFilter::Ready);
    html! {
        nav #task-filters .filters aria-label="Tasks to show" {
            @for tab in STATUSES.map(StateFilter::Only).into_iter().chain(ready).chain([StateFilter::All]) {
                a href=(query.tasks_link(|it| it.state = Some(tab))) data-key={ "tasks " (tab) }
                    aria-current=[(tab == query.tab()).then_some("true")] {
                    (tab) " " b { @if let Ok(counts) = counts { (number(count(counts, tab))) } @else { "?" } }
                }
            }
            @if !query.name.is_empty() {
                a .chip href=(query.tasks_link(|it| it.name.clear())) data-key="any name" { "Only " (query.name) " ✕" }
            }
            @if let Some(parent) = query.parent {
                a .chip href=(query.tasks_link(|it| it.parent = None)) data-key="any parent" { "Only children of #" (parent) " ✕" }
            }
            @match counts {
                Ok(counts) if (view.now - counts.at).num_seconds() >= OLD_COUNT => small { "counted " (view.time(counts.at)) },
                Ok(_) => {},
                Err(why) => small .error { "The counts are unknown: " (why) },
            }
        }
    }
}
