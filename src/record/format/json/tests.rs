//! The scanner against serde_json: the same values, and the same refusals.

use bumpalo::Bump;
use jiff::tz::TimeZone;
use serde_json::{Value as Serde, json};

use super::Json;
use crate::record::format::{Field, Fields, Format};
use crate::record::json::scan::Flaws;
use crate::record::json::{Style, parse, to_text};
use crate::record::value::{Context, Record, Type, Value};

const NAMES: [&str; 6] = ["a", "user_id", "é", "", "q\"", "a name that is longer than sixteen bytes"];

fn any(random: &mut fastrand::Rng, depth: usize) -> Serde {
    match random.u8(..if depth < 4 { 9 } else { 6 }) {
        0 => json!(random.choice([None, Some(true), Some(false)]).unwrap()),
        1 => json!(random.i64(..) >> random.u8(..64)),
        2 => json!(f64::from(random.i16(..)) / 64.0),
        3..6 => (0..random.usize(..9).pow(2))
            .map(|_| random.choice("aaaaaaaaaaaaaaaa \"\\\n/{]:,é😀".chars().collect::<Vec<_>>()).unwrap())
            .collect::<String>()
            .into(),
        6 => (0..random.usize(..4)).map(|_| any(random, depth + 1)).collect(),
        _ => object(random, depth + 1),
    }
}

fn object(random: &mut fastrand::Rng, depth: usize) -> Serde {
    (0..random.usize(..7)).map(|_| (random.choice(NAMES).unwrap(), any(random, depth))).collect()
}

fn same(ours: Value<'_>, theirs: &Serde, cx: Context<'_>) -> bool {
    let ours: Serde = to_text(ours, Style::Plain, cx).parse().unwrap_or_default();
    ours == *theirs
}

#[test]
fn a_learnt_layout_changes_no_result() {
    let (mut random, mut fields, followed) = (fastrand::Rng::with_seed(2), Fields::default(), std::cell::Cell::new(0));
    NAMES
        .iter()
        .skip(1)
        .enumerate()
        .for_each(|(slot, name)| fields.add(Field { name: name.to_string(), ty: Type::Any, slot }));
    let zone = TimeZone::UTC;
    for round in 0..200 {
        let document = object(&mut random, 0);
        let sample = if round % 2 == 0 { document.to_string() } else { format!("{document:#}") };
        crate::runtime::fuzz::mutations(&[sample.clone().into_bytes()], 100, |input| {
            let (arena, Ok(text)) = (Bump::new(), str::from_utf8(input)) else { return };
            let mut scanned = [Value::Null; NAMES.len()];
            let cx = Context { arena: &arena, zone: &zone };
            let mut record = Record { slots: arena.alloc([Value::Null; NAMES.len()]), cx };
            while !super::layout::read(&sample, &fields, &mut record) {}
            record.slots.fill(Value::Null);
            let is_followed = super::layout::read(text, &fields, &mut record);
            let mut scanner = super::Scanner::new(text, &arena, Flaws::Refused);
            let is_object = scanner.next_object().is_ok_and(|found| found)
                && scanner.fields(|name| fields.slot_of(name), &mut scanned).is_ok();
            assert!(!is_followed || is_object && scanner.end().is_ok() && *record.slots == scanned, "{text}");
            followed.set(followed.get() + usize::from(is_followed));
        });
    }
    assert!(followed.get() > 500);
}

#[test]
fn it_agrees_with_serde_json_on_mutated_documents() {
    let mut random = fastrand::Rng::with_seed(1);
    let spellings = |document: Serde| {
        [
            document.to_string(),
            format!("{document:#}"),
            document.to_string().replace('é', r"\u00e9").replace('😀', r"\ud83d\ude00"),
        ]
    };
    let samples: Vec<_> = (0..300).flat_map(|_| spellings(object(&mut random, 0))).map(String::into_bytes).collect();
    let mut fields = Fields::default();
    NAMES
        .iter()
        .skip(1)
        .enumerate()
        .for_each(|(slot, name)| fields.add(Field { name: name.to_string(), ty: Type::Any, slot }));
    let (format, zone, accepted) = (Json::default(), TimeZone::UTC, std::cell::Cell::new(0));
    crate::runtime::fuzz::mutations(&samples, 30_000, |input| {
        let arena = Bump::new();
        let cx = Context { arena: &arena, zone: &zone };
        let theirs = serde_json::from_slice::<Serde>(input);
        // Like Flink, pfpipe takes raw control characters in text, and numbers of any size. It does not decode text that
        // it skips, so it misses half a surrogate pair there. A message may hold several records.
        let excuses =
            ["control character", "out of range", "surrogate", "hex escape", "code point", "trailing characters"];
        if theirs.as_ref().is_err_and(|error| excuses.iter().any(|excuse| error.to_string().contains(excuse)))
            || !input.starts_with(b"{")
        {
            return;
        }
        let whole = str::from_utf8(input).ok().and_then(|text| parse(text, &arena).ok());
        let (mut record, mut named) = (Record { slots: arena.alloc([Value::Null; NAMES.len()]), cx }, Vec::new());
        let decoded = format.decode(input, &fields, &mut record, &mut |record| {
            named = record.slots.to_vec();
            Ok(())
        });
        assert_eq!(whole.is_some(), theirs.is_ok(), "{theirs:?}");
        // The format also takes a flaw inside one value, which it must then not give as if it were sound.
        let has_flaw = str::from_utf8(input).is_err() || input.contains(&b'\\');
        assert!(decoded.is_ok() == theirs.is_ok() || decoded.is_ok() && has_flaw, "{theirs:?}");
        assert!(named.iter().all(|value| !matches!(value, Value::Text(text) if text.contains(r"?\?"))));
        if let Some((whole, theirs)) = whole.zip(theirs.ok()) {
            assert!(
                same(whole, &theirs, cx)
                    && fields.named().iter().all(|field| same(named[field.slot], &theirs[&field.name], cx))
            );
            accepted.set(accepted.get() + 1);
        }
    });
    assert!(accepted.get() > 0);
}
