//! The three parts of two sets. From sketches they are the joint maximum-likelihood estimate of Otmar Ertl, "New
//! cardinality estimation algorithms for HyperLogLog sketches" (2017), with intervals from the profile likelihood.

use super::answer::{Estimate, Row};
use super::tally::Tally;
use crate::store::hyperloglog::{RANK_BITS, REGISTERS, Union};

const RANKS: usize = RANK_BITS + 2;
/// Standard deviations to each side of a 95% interval.
const Z: f64 = 1.96;
/// A size of zero would make some registers impossible, and the likelihood's logarithm infinite.
const LEAST: f64 = 1e-6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    OnlyFirst,
    OnlySecond,
    Both,
}

/// In the order of [`Part`].
type Sizes = [f64; 3];

pub enum Venn {
    Exact([u64; 3]),
    Estimated { pairs: Box<Pairs>, sizes: Sizes, is_possible: [bool; 3] },
}

/// How many registers have each rank, by how they compare with the other sketch's.
pub struct Pairs {
    first_lower: [u32; RANKS],
    first_higher: [u32; RANKS],
    second_lower: [u32; RANKS],
    second_higher: [u32; RANKS],
    equal: [u32; RANKS],
}

/// The log-likelihood at some sizes, with its first and second derivatives.
#[derive(Default)]
struct Fit {
    value: f64,
    slope: Sizes,
    curve: [Sizes; 3],
}

impl Venn {
    pub fn of(first: &mut Tally, second: &mut Tally) -> Self {
        if let (Tally::Set(first), Tally::Set(second)) = (&mut *first, &mut *second) {
            let (first, second) = (first.settle(), second.settle());
            let mut rest = second.iter().peekable();
            let is_shared = |digest: &&u128| {
                while rest.next_if(|other| other < digest).is_some() {}
                rest.peek() == Some(digest)
            };
            let both = first.iter().filter(is_shared).count();
            return Self::Exact([first.len() - both, second.len() - both, both].map(|size| size as u64));
        }
        Self::of_sketches(first.sketch(), second.sketch())
    }

    fn of_sketches(first: &Union, second: &Union) -> Self {
        let mut all = first.clone();
        all.merge(second);
        let [in_first, in_second, in_all] = [first, second, &all].map(|union| union.count() as f64);
        let guess = [in_all - in_second, in_all - in_first, in_first + in_second - in_all];
        let pairs = Box::new(Pairs::of(first, second));
        let (sizes, _) = pairs.maximise(guess.map(|size| size.max(1.0)), None);
        Self::Estimated { pairs, sizes, is_possible: [in_first > 0.0, in_second > 0.0, in_first.min(in_second) > 0.0] }
    }

    /// The count, and the ends of its interval.
    fn figure(&self, part: Part) -> [u64; 3] {
        let place = part as usize;
        let (pairs, sizes) = match self {
            Self::Exact(sizes) => return [sizes[place]; 3],
            Self::Estimated { is_possible, .. } if !is_possible[place] => return [0; 3],
            Self::Estimated { pairs, sizes, .. } => (pairs, *sizes),
        };
        let (size, best) = (sizes[place], pairs.fit(sizes).value);
        let profile = |fixed: f64| {
            // The other parts take up what this one gives away, since each set's own size is well known.
            let mut start = sizes.map(|other| (other - (fixed - size)).max(other / 2.0).max(1.0));
            start[place] = fixed;
            best - pairs.maximise(start, Some(place)).1
        };
        // The model takes a part's size for a Poisson variable. The true size is fixed, so that spread is taken out.
        let poisson = |other: f64| other - size - size * (other / size).ln();
        let [below, above] = [-1.0, 1.0]
            .map(|side| (reach(size, side, profile).powi(2) - reach(size, side, poisson).powi(2)).max(0.0).sqrt());
        // Where the interval reaches zero, it was cut short there, and nothing can be taken out of it.
        let low = if profile(LEAST) < Z * Z / 2.0 { 0.0 } else { size - below };
        [size.round(), low.floor(), (size + above).ceil()].map(|size| size as u64)
    }

    pub fn row(&self, part: Part, blank: Row) -> Row {
        let [count, low, high] = self.figure(part);
        Row { count, estimate: Some(Box::new(Estimate { low, high, cohort: None })), ..blank }
    }
}

/// How far to one `side` of `size` the log-likelihood has fallen to the edge of the interval. `fall` gives by how much.
fn reach(size: f64, side: f64, fall: impl Fn(f64) -> f64) -> f64 {
    let most = if side < 0.0 { (size - LEAST).max(0.0) } else { f64::MAX };
    let deviations = |distance: f64| (2.0 * fall((size + side * distance).max(LEAST))).max(1e-12).sqrt();
    let (mut inside, mut outside) = (0.0, f64::INFINITY);
    let mut distance = (0.02 * size + 2.0).min(most);
    for _ in 0..60 {
        let found = deviations(distance);
        if (found - Z).abs() < 1e-4 || found < Z && distance >= most {
            break;
        }
        *if found < Z { &mut inside } else { &mut outside } = distance;
        let in_proportion = distance * (Z / found).min(10.0);
        let is_between = inside < in_proportion && in_proportion < outside;
        distance = if is_between { in_proportion } else { inside.midpoint(outside) }.min(most);
    }
    distance
}

impl Pairs {
    fn of(first: &Union, second: &Union) -> Self {
        let none = [0; RANKS];
        let mut pairs =
            Self { first_lower: none, first_higher: none, second_lower: none, second_higher: none, equal: none };
        for (first, second) in first.registers().iter().zip(second.registers()) {
            let [first, second] = [first, second].map(|rank| usize::from(*rank).min(RANKS - 1));
            if first == second {
                pairs.equal[first] += 1;
            } else if first < second {
                pairs.first_lower[first] += 1;
                pairs.second_higher[second] += 1;
            } else {
                pairs.first_higher[first] += 1;
                pairs.second_lower[second] += 1;
            }
        }
        pairs
    }

    fn fit(&self, sizes: Sizes) -> Fit {
        let mut fit = Fit::default();
        for rank in 0..RANKS {
            // The chance that one element raises a given register past this rank.
            let chance = 1.0 / (REGISTERS as f64 * (1u64 << rank.min(RANK_BITS)) as f64);
            // The lower of two ranks may come from the common part. The higher can't.
            let unequal = [
                (self.first_lower[rank], &[0, 2][..]),
                (self.second_lower[rank], &[1, 2]),
                (self.first_higher[rank], &[0]),
                (self.second_higher[rank], &[1]),
            ];
            for (registers, parts) in unequal.into_iter().filter(|(registers, _)| *registers > 0) {
                fit.add_none_higher(f64::from(registers), rank, chance, parts, sizes);
                if rank > 0 {
                    fit.add_reached(f64::from(registers), chance, parts, sizes);
                }
            }
            if self.equal[rank] > 0 {
                fit.add_none_higher(f64::from(self.equal[rank]), rank, chance, &[0, 1, 2], sizes);
                if rank > 0 {
                    fit.add_reached_in_both(f64::from(self.equal[rank]), chance, sizes);
                }
            }
        }
        fit
    }

    /// Newton's method, with no size below [`LEAST`], and the one at `fixed` left as it is. Also gives the maximum.
    fn maximise(&self, mut sizes: Sizes, fixed: Option<usize>) -> (Sizes, f64) {
        let mut fit = self.fit(sizes);
        for _ in 0..200 {
            let is_free = [0, 1, 2].map(|part| Some(part) != fixed && (sizes[part] > LEAST || fit.slope[part] > 0.0));
            let steps = [fit.newton_step(is_free), Some(fit.separate_step(is_free))];
            let tries = steps.into_iter().flatten().flat_map(|step| (0..30).map(move |halvings| (step, halvings)));
            let mut tries = tries.map(|(step, halvings)| {
                let next = [0, 1, 2].map(|part| (sizes[part] + step[part] / f64::from(1 << halvings)).max(LEAST));
                (next, self.fit(next))
            });
            let own_gain: f64 =
                fit.separate_step(is_free).iter().zip(fit.slope).map(|(step, slope)| step * slope).sum();
            match (own_gain > 1e-9).then(|| tries.find(|(_, next)| next.value > fit.value)).flatten() {
                Some(better) => (sizes, fit) = better,
                None => break,
            }
        }
        (sizes, fit.value)
    }
}

impl Fit {
    /// No element of these parts went past the rank.
    fn add_none_higher(&mut self, registers: f64, rank: usize, chance: f64, parts: &[usize], sizes: Sizes) {
        for part in parts.iter().filter(|_| rank <= RANK_BITS) {
            self.value -= registers * chance * sizes[*part];
            self.slope[*part] -= registers * chance;
        }
    }

    /// Some element of these parts has the rank.
    fn add_reached(&mut self, registers: f64, chance: f64, parts: &[usize], sizes: Sizes) {
        let reached = -(-chance * parts.iter().map(|part| sizes[*part]).sum::<f64>()).exp_m1();
        let slope = chance * (1.0 - reached) / reached;
        self.value += registers * reached.ln();
        for part in parts {
            self.slope[*part] += registers * slope;
            parts.iter().for_each(|other| self.curve[*part][*other] -= registers * slope * (slope + chance));
        }
    }

    /// A common element has the rank, or else one of each set's own does.
    fn add_reached_in_both(&mut self, registers: f64, chance: f64, sizes: Sizes) {
        let [first, second, common] = sizes.map(|size| -(-chance * size).exp_m1());
        let reached = common + (1.0 - common) * first * second;
        let scale = chance * (1.0 - common) / reached;
        let slope = [(1.0 - first) * second, (1.0 - second) * first, 1.0 - first * second].map(|term| scale * term);
        self.value += registers * reached.ln();
        for part in 0..3 {
            self.slope[part] += registers * slope[part];
            for other in 0..3 {
                let bend =
                    if part + other == 1 { scale * (1.0 - first) * (1.0 - second) } else { -slope[part.min(other)] };
                self.curve[part][other] += registers * (chance * bend - slope[part] * slope[other]);
            }
        }
    }

    /// None where the likelihood does not curve down in every direction.
    fn newton_step(&self, is_free: [bool; 3]) -> Option<Sizes> {
        let mut rows = [[0.0; 4]; 3];
        for (part, row) in rows.iter_mut().enumerate() {
            row[part] = 1.0;
            for other in (0..3).filter(|other| is_free[part] && is_free[*other]) {
                (row[other], row[3]) = (-self.curve[part][other], self.slope[part]);
            }
        }
        for part in 0..3 {
            let pivot = Some(rows[part]).filter(|row| row[part] > 0.0)?;
            for (_, row) in rows.iter_mut().enumerate().filter(|(other, _)| *other != part) {
                let factor = row[part] / pivot[part];
                row.iter_mut().zip(pivot).for_each(|(cell, pivot)| *cell -= factor * pivot);
            }
        }
        Some([0, 1, 2].map(|part| rows[part][3] / rows[part][part]))
    }

    /// Newton's step for each size by itself. It always goes uphill.
    fn separate_step(&self, is_free: [bool; 3]) -> Sizes {
        [0, 1, 2].map(|part| if is_free[part] { self.slope[part] / (-self.curve[part][part]).max(1e-30) } else { 0.0 })
    }
}

#[cfg(test)]
mod trial;
