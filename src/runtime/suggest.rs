//! Finds the name that a user probably meant.

/// Past this length two names are not compared, since the cost grows with its square.
const MAX_NAME_BYTES: usize = 256;

/// The edits between two names, not counting letter case, `_` or `-`. None where they are not near.
pub fn distance(a: &str, b: &str) -> Option<usize> {
    if a.len().max(b.len()) > MAX_NAME_BYTES {
        return None;
    }
    let [a, b] = [a, b].map(|name| name.replace(['_', '-'], "").to_lowercase());
    // Short names are all within two letters of each other.
    let allowed = (a.chars().count().max(b.chars().count()) / 3).min(2);
    Some(strsim::osa_distance(&a, &b)).filter(|edits| *edits <= allowed)
}

pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A name with a part too many or too few, such as `bootstrap.servers` for `properties.bootstrap.servers`.
    let holds = |long: &str, short: &str| short.len() > 3 && long.to_lowercase().contains(&short.to_lowercase());
    let rank = |other: &str| distance(name, other).or((holds(name, other) || holds(other, name)).then_some(3));
    known
        .into_iter()
        .filter_map(|other| Some((rank(other)?, other)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, name)| name)
}

/// The end of a message about an unknown name: the nearest known one, or else a short list of them all.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None if (1..=32).contains(&known.len()) => format!("; expected one of: {}", known.join(", ")),
        None => String::new(),
    }
}
