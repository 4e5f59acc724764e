//! A rebuild beside another run that changes the job's journal at the same time.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::rebuild_safety::rebuild;
use crate::support::*;

/// In a proxy, holds the first command that gets here until the test has made `step` 2.
fn hold(step: &AtomicUsize) {
    if step.compare_exchange(0, 1, SeqCst, SeqCst).is_ok() {
        eventually("the test lets it go", || step.load(SeqCst) == 2);
    }
}

#[test]
fn a_swap_that_is_delayed_into_another_counters_rebuild_loses_no_live_record() {
    static STEP: AtomicUsize = AtomicUsize::new(0);
    let archive = Archive::new();
    archive.day(10, 0..100);
    let job = archive.job(&format!("{EXACT}}}, {{name: seats, {EXACT}"));
    let _live = job.start(&[]);
    archive.topic.wait_until_committed();
    let port = route(&[archive.redis.port], |command, key| {
        if ["DEL", "UNLINK"].contains(&command) && key.starts_with(b"visitors:") {
            hold(&STEP);
        }
        0
    });
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| rebuild(&job, 10, 10, &[&format!("--set=sink.port={port}")]));
        eventually("it is about to swap", || STEP.load(SeqCst) == 1);
        archive.day(10, 100..200);
        archive.topic.wait_until_committed();
        job.command("rebuild", &["seats", "--from=2026-12-10", "--to=2026-12-10"]).exits(0);
        archive.redis.wait_for_checkpoints(3);
        STEP.store(2, SeqCst);
        slow.join().unwrap().exits(0);
    });
    eventually("the live job has counted what the swap overwrote", || {
        let (count, is_complete) = job.visitors_on(10..=10);
        assert!(count == 200 || !is_complete, "{count} is called complete");
        is_complete
    });
    assert_eq!(job.ask("seats")["total"], 200);
}

#[test]
fn a_backfill_that_ends_leaves_the_mark_of_a_swap_that_was_killed() {
    static BACKFILL: AtomicUsize = AtomicUsize::new(0);
    static SWAP: AtomicUsize = AtomicUsize::new(0);
    static HAS_WRITTEN: AtomicUsize = AtomicUsize::new(0);
    let archive = Archive::new();
    // So many keys are swapped one by one.
    archive.day(10, 0..10_100);
    let job = archive.deployed("element: uid, by: [uid], time: ts, every: [day]");
    // The backfill has read the journal, and is about to write it with its claim.
    let for_backfill = route(&[archive.redis.port], |command, key| {
        HAS_WRITTEN.fetch_add(usize::from(command == "PFADD"), SeqCst);
        if command == "SET" && HAS_WRITTEN.load(SeqCst) >= 10_100 && key.windows(9).any(|part| part == b":journal:") {
            hold(&BACKFILL);
        }
        0
    });
    let for_swap = route(&[archive.redis.port], |command, key| {
        if command == "SET" && key.starts_with(b"visitors:") {
            hold(&SWAP);
        }
        0
    });
    let range = ["visitors", "--from=2026-12-10", "--to=2026-12-10"];
    let backfill = job.start(&["--only=visitors", &format!("--set=sink.port={for_backfill}")]);
    eventually("the backfill is about to end", || BACKFILL.load(SeqCst) == 1);
    let swap = job.spawn("rebuild", &[&range[..], &[&format!("--set=sink.port={for_swap}")]].concat());
    eventually("the swap has begun", || SWAP.load(SeqCst) == 1);
    drop(swap);
    SWAP.store(2, SeqCst);
    BACKFILL.store(2, SeqCst);
    backfill.wait().exits(0);
    assert!(job.ask("visitors")["notes"].to_string().contains("cut short"));
    assert!(!job.visitors_on(10..=10).1);
    job.command("rebuild", &range).exits(0);
    assert!(job.visitors_on(10..=10).1);
}
