//! "Did you mean" for names that people type.

/// Lowers the case and drops `-` and `_`, so that `coreSize`, `core_size` and `core-size` compare equal.
pub fn relaxed(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '-' | '_')).flat_map(char::to_lowercase).collect()
}

/// Returns the candidate with the fewest edits from `typed`, and that number of edits.
pub fn nearest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, usize)> {
    // Edit distance is quadratic, and nothing this long is a slip of the finger.
    let typed: String = relaxed(typed).chars().take(200).collect();
    candidates
        .into_iter()
        .map(|candidate| (candidate, strsim::osa_distance(&typed, &relaxed(candidate))))
        .min_by_key(|&(_, edits)| edits)
}

/// Returns "; did you mean `x`?" if a candidate is close enough to be a slip.
pub fn did_you_mean<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let (candidate, edits) = nearest(typed, candidates)?;
    (edits <= (typed.len() / 4).clamp(1, 3)).then(|| format!("; did you mean `{candidate}`?"))
}

/// Returns [`did_you_mean`], or else the list of all candidates.
pub fn hint(typed: &str, candidates: &[&str]) -> String {
    did_you_mean(typed, candidates.iter().copied())
        .unwrap_or_else(|| format!("; expected one of: {}", candidates.join(", ")))
}
