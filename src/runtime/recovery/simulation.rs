//! The real ledger and markers against a model of Redis that is flushed, rolled back and cut off between any two commands.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use redis::Value;

use super::{Markers, Sockets};
use crate::error::{Error, Result};
use crate::redis::{Address, Primary, Request};
use crate::runtime::ledger::{Ledger, Ticket};
use crate::source::{Commit, Lane, MarkerName, Partition, Position};

const LANES: usize = 2;
const PRIMARIES: usize = 2;
const RECORDS: u128 = 40;

/// The safeguard that a run goes without, to show that the model would notice.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Without {
    Nothing,
    Watching,
    BrokenSockets,
    FirstCheckpoint,
}

#[derive(Clone, Default)]
struct Data {
    counted: BTreeSet<(usize, u128)>,
    strings: HashMap<String, String>,
}

#[derive(Default)]
struct Server {
    data: Data,
    snapshots: Vec<Data>,
    /// Sockets from an earlier one are broken.
    life: u32,
    /// How often each key has been touched.
    versions: HashMap<String, u32>,
}

struct World {
    servers: [Server; PRIMARIES],
    random: fastrand::Rng,
    is_calm: bool,
    without: Without,
}

impl World {
    fn disturb(&mut self) {
        let server = &mut self.servers[self.random.usize(..PRIMARIES)];
        match self.random.u16(..400) {
            _ if self.is_calm => {}
            0 => server.life += 1,
            fault @ 1..=4 => {
                let older = self.random.choice(&server.snapshots).cloned().filter(|_| fault > 2).unwrap_or_default();
                // Like Redis, it tells only the watchers of keys that exist.
                let touched = server.data.strings.keys().chain(older.strings.keys());
                touched.for_each(|key| *server.versions.entry(key.clone()).or_default() += 1);
                (server.data, server.life) = (older, server.life + u32::from(fault % 2));
            }
            5..40 => server.snapshots.push(server.data.clone()),
            _ => {}
        }
    }
}

struct Fake {
    world: Rc<RefCell<World>>,
    lives: [u32; PRIMARIES],
    watched: RefCell<[HashMap<String, u32>; PRIMARIES]>,
}

impl Fake {
    fn on<T>(&self, primary: usize, command: impl FnOnce(&mut Server) -> T) -> Result<T> {
        let world = &mut *self.world.borrow_mut();
        world.disturb();
        let server = &mut world.servers[primary];
        if server.life == self.lives[primary] {
            return Ok(command(server));
        }
        self.watched.borrow_mut()[primary].clear();
        if world.without == Without::BrokenSockets { Ok(command(server)) } else { Err(Error::outage("closed")) }
    }
}

impl Sockets for Fake {
    fn primaries(&self) -> Vec<Primary> {
        [0..=8191, 8192..=16_383]
            .map(|slots| Primary { address: Address { host: String::new(), port: 0 }, slots: vec![slots] })
            .into()
    }

    async fn watching(&self, primary: usize, request: Request) -> Result<Vec<Value>> {
        let (mut parser, mut bytes, mut queued) = (redis::Parser::new(), &request.bytes[..], Vec::new());
        let watches = self.world.borrow().without != Without::Watching;
        let mut run = |words: Vec<String>, server: &mut Server| {
            let (watched, version) = (&mut self.watched.borrow_mut()[primary], |key: &String| {
                server.versions.get(key).copied().unwrap_or(0)
            });
            match words[0].as_str() {
                "WATCH" if watches => _ = watched.entry(words[1].clone()).or_insert(version(&words[1])),
                "GET" => {
                    return server
                        .data
                        .strings
                        .get(&words[1])
                        .map_or(Value::Nil, |text| Value::BulkString(text.clone().into()));
                }
                "SET" => queued.push(words),
                "EXEC" if std::mem::take(watched).iter().all(|(key, seen)| version(key) == *seen) => {
                    for set in queued.drain(..) {
                        *server.versions.entry(set[1].clone()).or_default() += 1;
                        server.data.strings.insert(set[1].clone(), set[2].clone());
                    }
                }
                _ => {}
            }
            Value::Okay
        };
        let commands =
            (0..request.replies).map(|_| redis::from_redis_value(parser.parse_value(&mut bytes).unwrap()).unwrap());
        commands.map(|words| self.on(primary, |server| run(words, server))).collect()
    }

    async fn writing(&self, request: Request) -> Result<Vec<Value>> {
        self.watching(usize::from(request.slot / 8192), request).await
    }
}

struct Session {
    markers: Markers<Fake>,
    ledger: Ledger,
    next: Vec<u128>,
    /// Each with its lane, its offsets, and whether Redis has taken it.
    in_flight: Vec<(usize, Range<u128>, bool, Ticket)>,
}

impl Session {
    async fn open(world: &Rc<RefCell<World>>, commits: &[Commit]) -> Result<Self> {
        let lane = |(number, commit): (usize, &Commit)| {
            let marker = Some(MarkerName { name: number.to_string(), temporary: false });
            Lane { partition: Arc::new(Partition::Keys), commit: commit.clone(), marker, size: None }
        };
        let lanes: Vec<_> = commits.iter().enumerate().map(lane).collect();
        let lives = world.borrow().servers.each_ref().map(|server| server.life);
        let mut markers =
            Markers::new(Fake { world: Rc::clone(world), lives, watched: RefCell::default() }, 0, &lanes, 0);
        let starts = markers.survey(&lanes).await?;
        if world.borrow().without != Without::FirstCheckpoint {
            markers.checkpoint(&starts).await?;
        }
        Ok(Self {
            markers,
            next: starts.iter().map(|start| start.offset).collect(),
            ledger: Ledger::new(starts),
            in_flight: Vec::new(),
        })
    }

    /// A zombie has no `commits`: the group would refuse its own.
    async fn step(&mut self, random: &mut fastrand::Rng, commits: Option<&mut Vec<Commit>>) -> Result<()> {
        let (lane, chosen) = (random.usize(..LANES), random.usize(..self.in_flight.len().max(1)));
        match (random.u8(..8), self.in_flight.get_mut(chosen)) {
            (0..2, _) if self.next[lane] < RECORDS => {
                let offsets = self.next[lane]..(self.next[lane] + random.u128(1..6)).min(RECORDS);
                self.next[lane] = offsets.end;
                self.in_flight.push((
                    lane,
                    offsets,
                    false,
                    self.ledger.open(vec![(lane, Position::at(self.next[lane]))]),
                ));
            }
            (2..7, Some((_, _, true, _))) => self.in_flight.swap_remove(chosen).3.acknowledge(),
            (2..7, Some((lane, offsets, taken, _))) => {
                for offset in offsets.clone() {
                    self.markers
                        .sockets
                        .on(offset as usize % PRIMARIES, |server| server.data.counted.insert((*lane, offset)))?;
                }
                *taken = true;
            }
            (7, _) => {
                let positions = self.ledger.reached().to_vec();
                self.markers.checkpoint(&positions).await?;
                for (commit, position) in commits.into_iter().flatten().zip(positions) {
                    (commit.position, commit.markers) =
                        (commit.position.max(position), vec![self.markers.slots.clone()]);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether every record is counted once all is calm.
async fn ends_right(seed: u64, without: Without) -> bool {
    fastrand::seed(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let world =
        Rc::new(RefCell::new(World { servers: Default::default(), random: random.fork(), is_calm: false, without }));
    let mut commits = vec![Commit::starting_at(0); LANES];
    let (mut owner, mut zombie): (Option<Session>, Option<Session>) = (None, None);
    for _ in 0..random.usize(..150) {
        match (random.u8(..60), &mut owner, &mut zombie) {
            (0, ..) => owner = None,
            (1, ..) => zombie = owner.take(),
            (2..15, _, Some(session)) => zombie = session.step(&mut random, None).await.ok().and(zombie),
            (_, Some(session), _) => owner = session.step(&mut random, Some(&mut commits)).await.ok().and(owner),
            (_, None, _) => owner = Session::open(&world, &commits).await.ok(),
        }
    }
    world.borrow_mut().is_calm = true;
    loop {
        let Some(session) = &mut owner else {
            owner = Session::open(&world, &commits).await.ok();
            continue;
        };
        let reached = session.ledger.reached().to_vec();
        let is_done = reached.iter().all(|position| position.offset == RECORDS);
        let outcome = if is_done {
            session.markers.checkpoint(&reached).await
        } else {
            session.step(&mut random, Some(&mut commits)).await
        };
        match outcome {
            Ok(()) if is_done => break,
            outcome => owner = outcome.ok().and(owner),
        }
    }
    world.borrow().servers.iter().map(|server| server.data.counted.len()).sum::<usize>() == LANES * RECORDS as usize
}

fn first_wrong(without: Without) -> Option<u64> {
    (0..3000).find(|seed| !ends_right(*seed, without).now_or_never().unwrap())
}

#[test]
fn no_schedule_loses_a_count() {
    assert_eq!(first_wrong(Without::Nothing), None);
}

#[test]
fn each_safeguard_is_needed() {
    for without in [Without::Watching, Without::BrokenSockets, Without::FirstCheckpoint] {
        assert!(first_wrong(without).is_some(), "{without:?}");
    }
}
