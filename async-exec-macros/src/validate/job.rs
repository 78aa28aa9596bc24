//! The repeated attributes of one job.

use async_exec_core::Overlap;
use async_exec_core::options::{Kind, Place, check_trigger, overlap};
use quote::ToTokens;

use super::options::{check_prerequisites, read};
use crate::model::{Given, Job, Options, Trigger, Value};
use crate::parse::{Errors, Occurrence};

/// Splits the occurrences into the options of the job and those of each trigger.
pub(crate) fn read_job(occurrences: &[Occurrence], errors: &mut Errors) -> Job {
    let (mut job, faults_at_start) = (Job::default(), errors.count());
    for Occurrence { options, span, condition } in occurrences {
        let faults = errors.count();
        let options = read(options.clone(), &[Place::Trigger, Place::Job], errors);
        let (own, shared): (Vec<_>, Vec<_>) =
            options.0.into_iter().partition(|given| given.spec.stands_in(&[Place::Trigger]));
        let names = Vec::from_iter(own.iter().map(|given| given.spec.name));
        if let (Err((guilty, why)), true) = (check_trigger(&names), errors.count() == faults) {
            errors.push(syn::Error::new(guilty.map_or(*span, |at| own[at].key.span()), why));
        }
        for given in shared {
            let given = Given { condition: condition.clone(), ..given };
            if job.options.0.iter().any(|earlier| clash(earlier, &given)) {
                let key = &given.key;
                let why = format!(
                    "repeated attributes make one job, which has one `{key}`; give it once"
                );
                errors.add(key, why);
            } else {
                job.options.0.push(given);
            }
        }
        job.triggers.push(Trigger { options: Options(own), condition: condition.clone() });
    }
    if errors.count() == faults_at_start {
        check_prerequisites(&job.options, errors);
    }
    let allows = |given: &&Given| matches!(&given.value, Value::Text(text) if overlap(text) == Ok(Overlap::Allow));
    let mut overlaps = job.triggers.iter().filter_map(|trigger| trigger.options.get("overlap"));
    if let (Some(given), Some(_)) = (overlaps.find(allows), job.options.get("lock")) {
        errors.add(&given.key, "a `lock` admits one run at a time; use `skip` or `queue`");
    }
    job
}

/// Code cannot be compared, so of two functions or paths the first counts.
fn clash(earlier: &Given, later: &Given) -> bool {
    let text = |tokens: &dyn ToTokens| tokens.to_token_stream().to_string();
    let conditions = earlier.condition.as_ref().zip(later.condition.as_ref());
    earlier.spec.name == later.spec.name
        && !matches!(later.spec.kind, Kind::Function | Kind::Path)
        && text(&earlier.value) != text(&later.value)
        && conditions.is_none_or(|(one, other)| text(one) == text(other))
}
