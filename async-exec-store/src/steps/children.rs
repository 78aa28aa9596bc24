//! Telling which stored child belongs to which call.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::model::{ChildRow, NewTask};

pub(super) fn digest(call: &NewTask) -> i64 {
    let hash = Sha256::new_with_prefix(&*call.name).chain_update(&call.payload).finalize();
    i64::from_be_bytes(*hash.first_chunk().expect("a hash has 32 bytes"))
}

/// Returns the child of each call, or `None` if the calls are not those that were stored.
///
/// A call gets the child with its digest, since a replay may list them in another order, as from a
/// `HashSet`. The rest go by their places, since a new release may write the same call in another way.
pub(super) fn match_up(digests: &[i64], stored: Vec<ChildRow>) -> Option<Vec<Option<ChildRow>>> {
    let mut places = HashMap::<i64, Vec<usize>>::new();
    for (place, digest) in digests.iter().enumerate().rev() {
        places.entry(*digest).or_default().push(place);
    }
    let (mut matched, mut rest) = (vec![None; digests.len()], Vec::new());
    for child in stored {
        match places.get_mut(&child.digest).and_then(Vec::pop) {
            Some(place) => matched[place] = Some(child),
            None => rest.push(child),
        }
    }
    for child in rest {
        let place = matched.get_mut(child.place as usize).filter(|place| place.is_none())?;
        *place = Some(child);
    }
    Some(matched)
}
