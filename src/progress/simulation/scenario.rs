//! The job and the deployment that a seed stands for.

use std::time::Duration;

use super::faults::Fault;
use super::job::Job;
use crate::progress::{BatchStart, Partition, Rules, RunMode, State, Window, WindowRules};

/// Each slot has one key, which goes by the slot's number.
pub const KEYS: u16 = 9;
/// So long that only a leap of the clock expires a key.
pub const TTL: i64 = 100 * 3600 * 1000;
pub const FIRST_WITH_TOTALS: u64 = 1_000_000_000;
const WINDOW: i64 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Kafka,
    Streams,
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub source: Source,
    pub mode: RunMode,
    pub windows: Option<WindowRules>,
    pub has_ttl: bool,
    pub has_totals: bool,
    /// Whether people edit the job and change its counts, and records may be bad.
    pub is_edited: bool,
    /// How far ahead of its `$timestamp` a record is dated.
    pub lead: i64,
    /// Whether a batch may take seconds from the reader to the machine, so that it can outlast its read.
    pub has_slow_workers: bool,
    /// Whether the job has the right to learn that its topic is a compacted one.
    pub sees_cleanup_policy: bool,
    pub partitions: usize,
    pub replicas: usize,
    pub primaries: usize,
    partitions_at_once: usize,
}

/// Each is taken out where the machine meets the models, by hiding or falsifying what it rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safeguard {
    AcknowledgeAfterWrite,
    LedgerOrder,
    Watch,
    NoReconnect,
    Markers,
    GapsInMarkers,
    SlotsInMarkers,
    OriginInMarkers,
    LastCheck,
    Fingerprint,
    LogIdentity,
    WindowRestart,
    Lives,
    FollowMovedGroup,
    RecordInMarkers,
    Announcement,
    UnrecordedWrites,
    JournalOnEveryShard,
    BackfillAnnounces,
    SwapEnds,
    Tallies,
    AbsentOffsets,
    CleanupPolicy,
    EndedInputs,
    OthersInCommit,
    Sharers,
    TtlInJournal,
    DeletedKeys,
    RepairTargets,
    Lead,
    ReadTwice,
    GuardRanges,
    GuardWithItsKey,
    GuardLanes,
    SkippedOffsets,
    GuardLife,
    TopicCheck,
    CutDoubt,
    LeftOutDoubt,
    LostFlag,
    RebuiltRanges,
    ProvenHoles,
    EveryBatch,
}

impl Safeguard {
    pub const ALL: [Self; 43] = [
        Self::AcknowledgeAfterWrite,
        Self::LedgerOrder,
        Self::Watch,
        Self::NoReconnect,
        Self::Markers,
        Self::GapsInMarkers,
        Self::SlotsInMarkers,
        Self::OriginInMarkers,
        Self::LastCheck,
        Self::Fingerprint,
        Self::LogIdentity,
        Self::WindowRestart,
        Self::Lives,
        Self::FollowMovedGroup,
        Self::RecordInMarkers,
        Self::Announcement,
        Self::UnrecordedWrites,
        Self::JournalOnEveryShard,
        Self::BackfillAnnounces,
        Self::SwapEnds,
        Self::Tallies,
        Self::AbsentOffsets,
        Self::CleanupPolicy,
        Self::EndedInputs,
        Self::OthersInCommit,
        Self::Sharers,
        Self::TtlInJournal,
        Self::DeletedKeys,
        Self::RepairTargets,
        Self::Lead,
        Self::ReadTwice,
        Self::GuardRanges,
        Self::GuardWithItsKey,
        Self::GuardLanes,
        Self::SkippedOffsets,
        Self::GuardLife,
        Self::TopicCheck,
        Self::CutDoubt,
        Self::LeftOutDoubt,
        Self::LostFlag,
        Self::RebuiltRanges,
        Self::ProvenHoles,
        Self::EveryBatch,
    ];

    fn is_of_totals(self) -> bool {
        self as u8 >= Self::GuardRanges as u8
    }

    /// Where the search for a schedule that needs it begins. Where those are rare, that is at one which did.
    pub fn first_seed(self) -> u64 {
        match self {
            Self::Markers => 834,
            Self::LastCheck => 21_826,
            Self::Fingerprint => 511,
            Self::FollowMovedGroup => 1274,
            Self::JournalOnEveryShard => 19_085,
            Self::OthersInCommit => 90_736,
            Self::RepairTargets => 7995,
            Self::LostFlag => FIRST_WITH_TOTALS + 2151,
            Self::EveryBatch => FIRST_WITH_TOTALS + 1432,
            _ if self.is_of_totals() => FIRST_WITH_TOTALS,
            _ => 0,
        }
    }

    /// Faults that a schedule should draw, so that one which needs the safeguard is soon found.
    pub fn guards_against(self) -> &'static [Fault] {
        match self {
            Self::LastCheck | Self::ReadTwice => &[Fault::Reload],
            Self::JournalOnEveryShard => &[Fault::Rebuild, Fault::ChangeFilter, Fault::Reload],
            Self::Announcement => &[Fault::ChangeFilter, Fault::Crash],
            Self::BackfillAnnounces => &[Fault::Backfill, Fault::ChangeFilter],
            Self::OthersInCommit => &[Fault::Partner, Fault::Restart, Fault::Crash],
            Self::Sharers => &[Fault::Partner, Fault::Restart],
            Self::TtlInJournal => &[Fault::ChangeTtl],
            Self::DeletedKeys | Self::GuardWithItsKey => &[Fault::DeleteKey],
            Self::LostFlag => &[Fault::DeleteKey, Fault::Crash],
            Self::SkippedOffsets => &[Fault::Backfill],
            Self::GuardLife | Self::TopicCheck => &[Fault::TopicRemade],
            Self::CutDoubt => &[Fault::Truncation],
            Self::LeftOutDoubt => &[Fault::Rename, Fault::Backfill],
            Self::EveryBatch => &[Fault::Expulsion],
            Self::CleanupPolicy => &[Fault::Compaction],
            Self::RebuiltRanges => &[Fault::Rebuild],
            Self::RepairTargets => &[Fault::AddOrRemoveCounter, Fault::ChangeFilter],
            _ => &[],
        }
    }
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let source = if random.u8(..3) == 0 { Source::Streams } else { Source::Kafka };
        let is_bounded = source == Source::Kafka && random.u8(..6) == 0;
        let has_totals = seed >= FIRST_WITH_TOTALS;
        let windows = (random.u8(..3) == 0 && !has_totals).then(|| WindowRules {
            size: WINDOW,
            lateness: 500 * random.i64(0..3),
            idle_timeout: random.bool().then_some(1000),
            late_fails: false,
        });
        let mut scenario = Self {
            is_edited: false,
            lead: 0,
            has_slow_workers: false,
            sees_cleanup_policy: seed.is_multiple_of(2),
            source,
            mode: if is_bounded { RunMode::Batch(BatchStart::Commit) } else { RunMode::Live },
            has_ttl: windows.is_none() && random.u8(..4) == 0 && !has_totals,
            has_totals,
            windows,
            partitions: random.usize(1..=3),
            replicas: if is_bounded { 1 } else { random.usize(1..=3) },
            primaries: random.usize(1..=3),
            partitions_at_once: if random.u8(..4) == 0 { random.usize(1..=2) } else { usize::MAX },
        };
        if scenario.is_plain() {
            scenario.is_edited = random.u8(..4) > 0;
            scenario.lead = if random.u8(..4) == 0 { 6000 } else { 0 };
        }
        scenario.has_slow_workers = random.u8(..4) == 0;
        scenario
    }

    /// Whether a record counts the same whenever it is read, and whatever is read with it.
    pub fn is_plain(&self) -> bool {
        self.windows.is_none() && !self.has_ttl
    }

    pub fn relies_on(&self, safeguard: Safeguard) -> bool {
        match safeguard {
            Safeguard::EveryBatch => self.has_totals && self.has_slow_workers,
            _ if safeguard.is_of_totals() => self.has_totals,
            Safeguard::SlotsInMarkers => self.primaries > 1,
            Safeguard::LastCheck => self.mode.is_bounded(),
            Safeguard::OriginInMarkers | Safeguard::Fingerprint | Safeguard::LogIdentity => {
                self.source == Source::Kafka && self.is_plain()
            }
            Safeguard::Lead => self.lead > 0,
            Safeguard::CleanupPolicy => self.is_edited && self.sees_cleanup_policy,
            Safeguard::JournalOnEveryShard => self.is_edited && self.primaries > 1,
            _ if safeguard as u8 > Safeguard::FollowMovedGroup as u8 => self.is_edited,
            Safeguard::WindowRestart => self.windows.is_some(),
            Safeguard::Lives => self.has_ttl,
            Safeguard::FollowMovedGroup => self.source == Source::Streams && self.replicas > 1,
            _ => true,
        }
    }

    pub fn rules(&self, job: &Job, mode: RunMode) -> Rules {
        Rules {
            mode,
            state: self.windows.map_or(State::None, State::Windows),
            is_log: true,
            fail_on_data_loss: false,
            renewed_ttl: self.has_ttl.then_some(TTL),
            shutdown_timeout: Duration::from_secs(20),
            job: job.digest(),
            series: vec![job.series()],
            first_chunk: 2,
            partitions_at_once: self.partitions_at_once,
        }
    }

    pub fn partition(&self, log: usize) -> Partition {
        match self.source {
            Source::Kafka => Partition::Kafka { topic: "events".into(), number: log as i32 },
            Source::Streams => Partition::Stream(log.to_string().into()),
        }
    }
}

pub fn log_of(partition: &Partition) -> usize {
    partition.name().parse().unwrap_or(partition.number() as usize)
}

pub fn window_of(time: i64) -> Window {
    let opens = time - time.rem_euclid(WINDOW);
    Window { id: opens, opens, ends: opens + WINDOW }
}
