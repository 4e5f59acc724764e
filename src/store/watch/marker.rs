//! A marker as it is stored.

use serde::{Deserialize, Serialize};

use crate::clients::slots::Slots;
use crate::coverage::{ALWAYS, Counted};
use crate::progress::{FORMAT_VERSION, Front, Gap, GapCause, Marker, Offset, Past, Position, Record, Shard};
use crate::store::migration::{early_end, slots_with_digest};

#[derive(Serialize, Deserialize)]
struct Stored {
    pfpipe: u32,
    generation: u32,
    position: Position,
    /// These two are always 0. During a rolling update, a replica of 0.2.0 would take a marker without them for a lost
    /// one, and mark all counts that are older than the topic as missing for good.
    slots: u32,
    nonce: u32,
    /// In place of `position`, where 0.2.0 wrote a marker with a gap.
    #[serde(default, skip_serializing)]
    end: Option<Position>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<Gap>,
    /// None where 0.1.0 wrote it.
    #[serde(default)]
    details: Option<Details>,
}

#[derive(Default, Serialize, Deserialize)]
struct Details {
    slots: Slots,
    owned_at: i64,
    origin: Option<Offset>,
    past: Past,
    front: Option<Front>,
    /// None where an earlier release wrote it.
    #[serde(default)]
    counted: Option<Counted>,
    /// The gaps that follow from `counted`, and are no loss.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    missing: Vec<Gap>,
    /// See [`super::sentinels`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    epoch: Option<u32>,
}

pub fn encode(marker: &Marker, epoch: Option<u32>) -> String {
    let Marker { generation, end, gaps, slots, owned_at, origin, past, front, record } = marker.clone();
    let (missing, gaps) = gaps.into_iter().partition(|gap| gap.cause == GapCause::Missing);
    let counted = if let Record::Own(counted) = record { Some(counted) } else { None };
    let details = Some(Details { slots, owned_at, origin, past, front, counted, missing, epoch });
    let stored =
        Stored { pfpipe: FORMAT_VERSION, generation, position: end, slots: 0, nonce: 0, end: None, gaps, details };
    serde_json::to_string(&stored).unwrap_or_default()
}

/// One that can't be read is as good as missing. `shards` are those of its sink, and `present` is their epoch.
pub fn decode(stored: &[u8], shards: &[Shard], present: Option<u32>) -> Option<Marker> {
    let Stored { generation, position, slots: digest, end, mut gaps, details, .. } =
        serde_json::from_slice(stored).ok()?;
    let Details { slots, owned_at, origin, past, front, counted, missing, epoch } =
        details.unwrap_or_else(|| Details { slots: slots_with_digest(digest, shards), ..Details::default() });
    let end = end.unwrap_or(position);
    gaps.extend(missing);
    let record = counted.map_or_else(|| Record::Inherited { early_end: early_end(stored, end.fresh()) }, Record::Own);
    let mut marker = Marker { generation, end, gaps, slots, owned_at, origin, past, front, record };
    if let Record::Own(counted) = &mut marker.record
        && epoch.zip(present).is_some_and(|(written, present)| written != present)
    {
        counted.lose(&(0..Offset::MAX), &ALWAYS);
        marker.end = Position { entries: marker.past.entries, ..Position::at(origin.unwrap_or(0)) };
        (marker.gaps, marker.front) = Default::default();
    }
    Some(marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_of_0_2_0_with_a_gap_keeps_its_end() {
        let stored = concat!(
            r#"{"pfpipe":1,"generation":7,"position":{"offset":10},"slots":3385200890,"nonce":0,"end":{"offset":90},"#,
            r#""gaps":[{"from":{"offset":10},"to":{"offset":50},"cause":"loss"}],"#,
            r#""details":{"slots":[[0,16383]],"owned_at":5,"origin":0,"past":{},"front":null}}"#
        );
        let marker = decode(stored.as_bytes(), &[], None).unwrap();
        assert_eq!((marker.end.offset, marker.gaps[0].offsets(), &marker.slots), (90, 10..50, &Slots::all()));
        assert_eq!(decode(encode(&marker, None).as_bytes(), &[], None), Some(marker));
    }
}
