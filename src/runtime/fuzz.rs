//! Mutates valid inputs from a seed, for the tests of parsers.

use std::time::{Duration, Instant};

const FRAGMENTS: &str = r#"' " ` \ ( ) [ ] { } , : ; . - * % $ ${ & ! -- /* 0 -1 1e999 9223372036854775807 -9223372036854775808
    99999999999999999999999999999999999999999 NULL é 😀 \u \ud800 9999-12-31 0000-01-01 INTERVAL CAST( ARRAY[ yyyy SSS"#;

/// Calls `each` with mutations of the samples. `FUZZ_CASES` sets how many.
pub fn mutations(samples: &[Vec<u8>], cases: u64, each: impl Fn(&[u8])) {
    let fragments: Vec<_> = FRAGMENTS.split_whitespace().chain(["\n", " ", "\0"]).collect();
    for seed in 0..std::env::var("FUZZ_CASES").map_or(cases, |cases| cases.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut input = random.choice(samples).unwrap().clone();
        for _ in 0..random.usize(..4) {
            let (start, other) = (random.usize(..=input.len()), random.choice(samples).unwrap());
            let (end, from) = ((start + random.usize(..4).pow(2)).min(input.len()), random.usize(..=other.len()));
            let inserted = match random.u8(..5) {
                0 => Vec::new(),
                1 => vec![random.u8(..)],
                2 => other[from..(from + random.usize(..20)).min(other.len())].to_vec(),
                _ => random.choice(&fragments).unwrap().bytes().collect(),
            };
            input.splice(start..end, inserted);
        }
        let began = Instant::now();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| each(&input)));
        assert!(outcome.is_ok() && began.elapsed() < Duration::from_secs(10), "seed {seed}: {}", input.escape_ascii());
    }
}
