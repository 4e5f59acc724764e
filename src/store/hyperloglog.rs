//! Redis's HyperLogLog, as far as a client needs it: its registers, its stored forms and its estimator.

use crate::clients::redis::{Link, Request, own_key, reply};
use crate::runtime::error::Result;
use crate::runtime::hash::hash;

pub const REGISTERS: usize = 1 << INDEX_BITS;
pub const STANDARD_ERROR: f64 = 0.0081;
const INDEX_BITS: u32 = 14;
pub const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const HEADER_BYTES: usize = 16;

#[inline]
pub fn register_of(hash: u64) -> (u16, u8) {
    (hash as u16 % REGISTERS as u16, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

/// The union of any number of keys.
#[derive(Clone)]
pub struct Union(Box<[u8; REGISTERS]>);

impl Default for Union {
    fn default() -> Self {
        Self(Box::new([0; REGISTERS]))
    }
}

impl Union {
    /// Adds a key's value. False, with part of it perhaps added, where that is not a HyperLogLog.
    pub fn add(&mut self, stored: &[u8]) -> bool {
        match stored.split_first_chunk::<HEADER_BYTES>() {
            Some(([b'H', b'Y', b'L', b'L', 0, ..], dense)) if dense.len() == REGISTERS / 4 * 3 => self.add_dense(dense),
            Some(([b'H', b'Y', b'L', b'L', 1, ..], sparse)) => return self.add_sparse(sparse) == Some(REGISTERS),
            _ => return false,
        }
        true
    }

    /// Six bits for each register. They are spread to bytes eight at a time, and then merged as a vector.
    fn add_dense(&mut self, dense: &[u8]) {
        let mut spread = [0; REGISTERS];
        for ([a, b, c, d, e, f], out) in dense.as_chunks().0.iter().zip(spread.as_chunks_mut().0) {
            let bits = u64::from_le_bytes([*a, *b, *c, *d, *e, *f, 0, 0]);
            let halves = bits & 0xff_ffff | (bits >> 24) << 32;
            let quarters = halves & 0x0000_0fff_0000_0fff | (halves << 4) & 0x0fff_0000_0fff_0000;
            *out = (quarters & 0x003f_003f_003f_003f | (quarters << 2) & 0x3f00_3f00_3f00_3f00).to_le_bytes();
        }
        self.raise(&spread);
    }

    /// Runs of zeros and of small values. Gives how many registers they cover.
    fn add_sparse(&mut self, sparse: &[u8]) -> Option<usize> {
        let (mut codes, mut next) = (sparse.iter().map(|code| usize::from(*code)), 0);
        while let Some(code) = codes.next() {
            next += match code {
                ..0x40 => code + 1,
                0x40..0x80 => ((code & 0x3f) << 8 | codes.next()?) + 1,
                _ => {
                    let (rank, run) = ((code >> 2 & 0x1f) as u8 + 1, (code & 3) + 1);
                    self.0.get_mut(next..next + run)?.iter_mut().for_each(|register| *register = rank.max(*register));
                    run
                }
            };
        }
        Some(next)
    }

    fn raise(&mut self, registers: &[u8; REGISTERS]) {
        self.0.iter_mut().zip(registers).for_each(|(own, other)| *own = *other.max(own));
    }

    pub fn add_hash(&mut self, hash: u64) {
        let (register, rank) = register_of(hash);
        self.0[usize::from(register)] = rank.max(self.0[usize::from(register)]);
    }

    pub fn registers(&self) -> &[u8; REGISTERS] {
        &self.0
    }

    #[cfg(test)]
    pub fn from_registers(registers: [u8; REGISTERS]) -> Self {
        Self(Box::new(registers))
    }

    pub fn merge(&mut self, other: &Union) {
        self.raise(&other.0);
    }

    /// What `PFCOUNT` gives: Otmar Ertl's improved estimator, with each step in Redis's order so that it rounds alike.
    pub fn count(&self) -> u64 {
        let mut histogram = [[0u32; 64]; 4];
        self.0
            .as_chunks::<4>()
            .0
            .iter()
            .for_each(|four| (0..4).for_each(|lane| histogram[lane][usize::from(four[lane] & 63)] += 1));
        let (with_rank, all) =
            (|rank: usize| f64::from(histogram.iter().map(|lane| lane[rank]).sum::<u32>()), REGISTERS as f64);
        let saturated = all * tau((all - with_rank(RANK_BITS + 1)) / all);
        let sum = (1..=RANK_BITS).rfold(saturated, |sum, rank| (sum + with_rank(rank)) * 0.5)
            + all * sigma(with_rank(0) / all);
        (0.5 * std::f64::consts::LOG2_E * all * all / sum).round() as u64
    }
}

/// One key, built outside Redis. It is small while few of its registers are set.
#[derive(Clone, Default)]
pub struct Sketch {
    sparse: std::collections::BTreeMap<u16, u8>,
    dense: Option<Union>,
}

impl Sketch {
    /// Up to here the sparse form is always within Redis's own default limit for it.
    const SPARSE_REGISTERS: usize = 900;

    /// None where that is not a HyperLogLog.
    pub fn decode(stored: &[u8]) -> Option<Self> {
        let mut dense = Union::default();
        if !dense.add(stored) {
            return None;
        }
        let mut sketch = Self::default();
        (0..).zip(*dense.0).filter(|(_, rank)| *rank > 0).for_each(|(register, rank)| sketch.raise(register, rank));
        Some(sketch)
    }

    pub fn add(&mut self, element: &[u8]) {
        let (register, rank) = register_of(hash(element));
        self.raise(register, rank);
    }

    pub fn raise(&mut self, register: u16, rank: u8) {
        let Self { sparse, dense } = self;
        if let Some(Union(registers)) = dense {
            registers[usize::from(register)] = rank.max(registers[usize::from(register)]);
            return;
        }
        sparse.entry(register).and_modify(|own| *own = rank.max(*own)).or_insert(rank);
        // The sparse form has five bits for a rank.
        if sparse.len() > Self::SPARSE_REGISTERS || rank > 32 {
            let Union(registers) = dense.insert(Union::default());
            std::mem::take(sparse).into_iter().for_each(|(register, rank)| registers[usize::from(register)] = rank);
        }
    }

    pub fn rank(&self, register: u16) -> u8 {
        match &self.dense {
            Some(Union(registers)) => registers[usize::from(register)],
            None => self.sparse.get(&register).copied().unwrap_or(0),
        }
    }

    pub fn clear(&mut self, register: u16) {
        match &mut self.dense {
            Some(Union(registers)) => registers[usize::from(register)] = 0,
            None => _ = self.sparse.remove(&register),
        }
    }

    /// Those that are set, with their ranks.
    pub fn registers(&self) -> impl Iterator<Item = (u16, u8)> {
        let dense = self.dense.iter().flat_map(|Union(registers)| (0..).zip(registers.iter().copied()));
        self.sparse.iter().map(|(register, rank)| (*register, *rank)).chain(dense.filter(|(_, rank)| *rank > 0))
    }

    /// What `PFCOUNT` gives.
    pub fn count(&self) -> u64 {
        let mut union = Union::default();
        self.registers().for_each(|(register, rank)| union.0[usize::from(register)] = rank);
        union.count()
    }

    /// Roughly. Its stored form is no larger.
    pub fn memory(&self) -> usize {
        if self.dense.is_some() { REGISTERS } else { 8 * self.sparse.len() }
    }

    /// As Redis stores it, with the cached count marked as out of date.
    pub fn encode(&self) -> Vec<u8> {
        let mut stored = [b"HYLL", &[self.dense.is_none().into()][..], &[0; 10], &[0x80]].concat();
        if let Some(Union(registers)) = &self.dense {
            for four in registers.as_chunks::<4>().0 {
                stored.extend(&four.iter().rfold(0, |bits, rank| bits << 6 | u32::from(*rank)).to_le_bytes()[..3]);
            }
            return stored;
        }
        let mut next = 0;
        for (register, rank) in
            self.sparse.iter().map(|(register, rank)| (*register, *rank)).chain([(REGISTERS as u16, 0)])
        {
            match register - next {
                0 => {}
                zeros @ ..=64 => stored.push(zeros as u8 - 1),
                zeros => stored.extend((0x4000 | (zeros - 1)).to_be_bytes()),
            }
            stored.extend((rank > 0).then(|| 0x80 | (rank - 1) << 2));
            next = register + 1;
        }
        stored
    }
}

/// Whether the server hashes elements as Redis does, and keeps the registers in a string of Redis's form. Kvrocks and
/// Garnet do not. It tries `PFADD` on a key of pfpipe's own.
pub async fn is_stored_as_in_redis(link: &Link) -> Result<bool> {
    let key = own_key(0, format_args!("probe:{:016x}", fastrand::u64(..)));
    // One of each length up to two words, since the hash treats an element's tail apart.
    let elements: Vec<_> = (0..16).map(|length| "element-".repeat(2)[..length].to_owned()).collect();
    let requests =
        [redis::cmd("PFADD").arg(&key).arg(&elements), redis::cmd("GET").arg(&key), redis::cmd("DEL").arg(&key)]
            .map(|command| Request::for_key(&key).with(command));
    let mut answers = link.send(&requests.each_ref()).await?.into_iter();
    reply::parse_last::<redis::Value>(answers.next().unwrap_or_default())?;
    let stored = match reply::parse_last::<Option<Vec<u8>>>(answers.next().unwrap_or_default()) {
        Err(error) if error.is_outage() => return Err(error),
        stored => stored.ok().flatten().unwrap_or_default(),
    };
    let (mut found, mut expected) = (Union::default(), Union::default());
    elements.iter().for_each(|element| expected.add_hash(hash(element.as_bytes())));
    Ok(found.add(&stored) && found.registers() == expected.registers())
}

fn sigma(mut x: f64) -> f64 {
    let (mut sum, mut weight) = (if x == 1.0 { f64::INFINITY } else { x }, 1.0);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight + weight);
    }
}

fn tau(mut x: f64) -> f64 {
    let (mut sum, mut weight) = (if x == 0.0 { return 0.0 } else { 1.0 - x }, 1.0);
    loop {
        (x, weight) = (x.sqrt(), weight * 0.5);
        let next = sum - (1.0 - x).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_value_is_refused() {
        let sparse = |codes: &[u8]| Union::default().add(&[b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0", codes].concat());
        assert!(sparse(&[0x7f, 0xff]));
        assert!(
            !sparse(&[0x7f])
                && !sparse(&[0x7f, 0xff, 0x80])
                && !sparse(&[0x7f, 0xfe])
                && !Union::default().add(b"text")
        );
    }
}
