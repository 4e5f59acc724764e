//! The `redis-stream` source.

use crate::support::*;

const BY_PATTERN: &str = "--set=source.stream-pattern=events*";

/// The replica's latest word on what it reads.
fn streams_read(process: &Process) -> Option<usize> {
    let log = process.log();
    let line = log.lines().rfind(|line| line.contains("reading stream") || line.contains("standing by"))?;
    Some(line.matches("stream events").count())
}

#[test]
fn the_group_moves_only_over_entries_that_are_counted() {
    for flavor in Flavor::ALL {
        let (stream, sink) = (Stream::new(flavor), Redis::start());
        let port = free_port();
        let process =
            stream.job_into(sink.port, &format!("sink.recovery: off\nhttp.listen: 127.0.0.1:{port}")).start(&[]);
        stream.add(10);
        stream.wait_until_acknowledged();
        sink.pause();
        stream.add(500);
        http::wait_until_redis_is_slow(port);
        assert_eq!((stream.group("lag"), stream.group("pending")), (Some(500), Some(0)));
        sink.unpause();
        stream.wait_until_acknowledged();
        stream.expected.assert_matches(&[&sink]);
        process.terminate().exits(0);
    }
}

#[test]
fn a_stream_that_is_deleted_gets_its_group_again() {
    for flavor in Flavor::ALL {
        let stream = Stream::new(flavor);
        let process = stream.job("").start(&[]);
        stream.add(3);
        stream.wait_until_acknowledged();
        stream.redis.tell("DEL events");
        stream.add(5);
        stream.assert_matches_once_acknowledged();
        assert!(process.log().lines().count() < 6, "{}", process.log());
    }
}

#[test]
fn pending_entries_that_were_trimmed_are_reported_lost() {
    for (flavor, owner) in Flavor::ALL.into_iter().flat_map(|flavor| [(flavor, "me"), (flavor, "gone")]) {
        let stream = Stream::new(flavor);
        (0..2).for_each(|_| stream.redis.tell("XADD events * k lost e lost"));
        stream.add(1);
        stream.redis.tell("XGROUP CREATE events job 0");
        stream.redis.tell(&format!("XREADGROUP GROUP job {owner} STREAMS events >"));
        stream.redis.tell("XTRIM events MAXLEN 1");
        stream.job("source.consumer: me").run(&["--bounded"]).exits(0).says("  2 lost at the source");
        stream.assert_matches_once_acknowledged();
    }
}

#[test]
fn entries_trimmed_before_they_were_read_are_reported_and_the_job_goes_on() {
    for flavor in Flavor::ALL {
        let stream = Stream::new(flavor);
        let job = stream.job("");
        stream.add(2);
        job.run(&["--bounded"]).exits(0);
        (0..7).for_each(|_| stream.redis.tell("XADD events * k lost e lost"));
        stream.add(3);
        stream.redis.tell("XTRIM events MAXLEN 3");
        job.run(&["--bounded"]).exits(0).says("  7 lost at the source");
        stream.assert_matches_once_acknowledged();
    }
}

#[test]
fn entries_that_any_consumer_left_pending_are_counted_and_then_acknowledged() {
    for flavor in Flavor::ALL {
        let stream = Stream::new(flavor);
        stream.add(3000);
        stream.redis.tell("XGROUP CREATE events job 0");
        ["gone", "also-gone"]
            .iter()
            .for_each(|name| stream.redis.tell(&format!("XREADGROUP GROUP job {name} COUNT 1400 STREAMS events >")));
        stream.job("").run(&["--bounded"]).exits(0).says("read 3000 records");
        stream.assert_matches_once_acknowledged();
        assert_eq!((stream.group("consumers"), stream.group("lag")), (Some(0), Some(0)));
    }
}

#[test]
fn one_pending_entry_that_was_trimmed_is_the_only_one_reported_though_later_ones_were_acknowledged() {
    let stream = Stream::new(Flavor::Redis7);
    (1..=5).for_each(|id| stream.redis.tell(&format!("XADD events {id} k lost e lost")));
    stream.redis.tell("XGROUP CREATE events job 0");
    stream.redis.tell("XREADGROUP GROUP job gone STREAMS events >");
    stream.redis.tell("XACK events job 2 3 4 5");
    stream.add(2);
    stream.redis.tell("XTRIM events MAXLEN 2");
    stream.job("").run(&["--bounded"]).exits(0).says("  1 lost at the source");
    stream.assert_matches_once_acknowledged();
}

#[test]
fn an_entry_without_the_payload_field_meets_the_error_policy() {
    let payload = "source.payload-field: data\nsource.format: json";
    for (policy, code, said) in [
        ("fail", 3, "data"),
        ("skip", 0, "1 skipped (bad_record)"),
        ("{dead-letter: {stream: dead}}", 0, "1 dead letters"),
    ] {
        let stream = Stream::new(Flavor::Redis7);
        stream.redis.tell(&format!("XADD events 1-1 data {}", stream.expected.next_event()));
        stream.redis.tell("XADD events 1-2 other x");
        stream.job(&format!("{payload}\non-error: {policy}")).run(&["--bounded"]).exits(code).says(said);
        stream.expected.add("k0", "u0");
        assert_eq!(stream.group("lag"), Some(u8::from(code == 3)));
        assert_eq!(stream.redis.ask::<usize>("XLEN dead"), usize::from(policy.contains("dead")));
        stream.redis.tell("DEL dead");
        stream.expected.assert_matches(&[&stream.redis]);
    }
}

#[test]
fn after_a_restart_the_stream_is_whole_and_the_process_is_quiet() {
    let stream = Stream::new(Flavor::Redis7);
    let job = stream.job("");
    stream.add(10);
    let process = job.start(&[]);
    stream.assert_matches_once_acknowledged();
    process.terminate().exits(0);
    let process = job.start(&[]);
    process.wait_for_log("reading");
    stream.redis.wait_for_checkpoints(2);
    let commands = || stream.redis.info("total_commands_processed").unwrap().parse::<u64>().unwrap();
    let (before, began) = (commands(), std::time::Instant::now());
    sleep_ms(3000);
    let rate = (commands() - before) as f64 / began.elapsed().as_secs_f64();
    assert!(rate < 100.0, "{rate} commands a second");
    assert_eq!(stream.redis.ask::<u8>("XLEN events"), 10);
    process.terminate().exits(0).says("read 0 records").hides("WARN");
}

#[test]
fn kill_9_of_one_of_two_replicas_again_and_again_loses_nothing() {
    for recovery in ["sink.recovery: off", ""] {
        let (stream, mut random) = (Stream::new(Flavor::Redis7), fastrand::Rng::with_seed(5));
        let job = stream.job(&format!("sink.flush-buffer.timeout: 1000\n{recovery}"));
        let _steady = job.start(&[BY_PATTERN]);
        under_load(
            || ["events", "events2"].iter().for_each(|name| stream.add_to(name, 10)),
            || {
                for _ in 0..6 {
                    let doomed = job.start(&[BY_PATTERN]);
                    doomed.wait_for_log("reading");
                    sleep_ms(random.u64(200..2000));
                }
            },
        );
        stream.expected.wait_until_matches(&[&stream.redis]);
    }
}

#[test]
fn a_pattern_finds_new_streams_and_reads_them_from_their_beginning() {
    let stream = Stream::new(Flavor::Valkey);
    stream.redis.tell("XADD ev:old * k before e start");
    stream.redis.tell("XADD other * k not e matched");
    let process = stream.job("source.scan.startup.mode: latest-offset").start(&["--set=source.stream-pattern=ev:*"]);
    process.wait_for_log("reading");
    ["ev:old", "ev:new"].iter().for_each(|name| stream.add_to(name, 30));
    stream.expected.wait_until_matches(&[&stream.redis]);
}

#[test]
fn a_restart_skips_nothing_though_all_the_streams_are_new() {
    let stream = Stream::new(Flavor::Redis7);
    let job = stream.job("source.scan.startup.mode: latest-offset");
    let pattern = "--set=source.stream-pattern=ev:*";
    let first = job.start(&[pattern]);
    first.wait_for_log("nothing to read");
    first.terminate().exits(0);
    stream.add_to("ev:tuesday", 30);
    let _second = job.start(&[pattern]);
    stream.expected.wait_until_matches(&[&stream.redis]);
}

#[test]
fn a_query_a_backfill_and_status_leave_the_group_alone() {
    let stream = Stream::new(Flavor::Redis8);
    for (id, element) in [("1000-0", "a"), ("2000-0", "b"), ("3000-0", "c")] {
        stream.redis.tell(&format!("XADD events {id} k key e {element}"));
    }
    let job = stream.job("");
    job.command("try", &["-n2"]).exits(0).prints("PFADD key a\nPFADD key b\n").hides("key c");
    job.run(&["--from=1970-01-01T00:00:02Z", "--to=1970-01-01T00:00:03Z"]).exits(0);
    job.command("status", &[]).exits(0).prints("total lag: 3");
    assert_eq!(stream.group::<String>("name"), None);
    stream.expected.add("key", "b");
    stream.expected.assert_matches(&[&stream.redis]);
}

#[test]
fn writes_that_the_sink_loses_are_replayed_even_a_dead_consumers() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    let job = stream.job_into(sink.port, "");
    let first = job.start(&[]);
    stream.add(200);
    stream.wait_until_acknowledged();
    sink.tell("SAVE");
    stream.add(200);
    stream.wait_until_acknowledged();
    drop(first);
    sink.kill();
    sink.restart();
    let second = job.start(&[]);
    stream.expected.wait_until_matches(&[&sink]);
    sink.tell("FLUSHALL");
    stream.expected.wait_until_matches(&[&sink]);
    second.terminate().exits(0).says("replaying");
}

#[test]
fn a_stream_that_is_rolled_back_with_its_counts_is_counted_again() {
    let stream = Stream::new(Flavor::Redis7);
    stream.add(300);
    stream.redis.tell("SAVE");
    let _process = stream.job("").start(&[]);
    stream.wait_until_acknowledged();
    stream.redis.kill();
    stream.redis.restart();
    stream.assert_matches_once_acknowledged();
}

#[test]
fn entries_that_another_consumer_takes_from_under_the_running_job_are_counted() {
    let stream = Stream::new(Flavor::Redis7);
    let process = stream.job("source.consumer: me").start(&[]);
    stream.add(3);
    stream.wait_until_acknowledged();
    let (key, element) = stream.expected.next();
    let mut unseen = redis::pipe();
    unseen.atomic().cmd("XADD").arg(&["events", "*", "k", &key, "e", &element]);
    unseen
        .cmd("XREADGROUP")
        .arg(&["GROUP", "job", "me", "STREAMS", "events", ">"])
        .exec(&mut stream.redis.connect())
        .unwrap();
    stream.assert_matches_once_acknowledged();
    process.terminate().exits(0);
}

#[test]
fn a_bounded_run_with_its_own_start_waits_for_the_live_job_to_leave_the_group() {
    let stream = Stream::new(Flavor::Redis7);
    let live = stream.job("").start(&[]);
    stream.add(3);
    stream.wait_until_acknowledged();
    let bounded = stream.job("source.scan.startup.mode: earliest-offset").start(&["--bounded"]);
    bounded.wait_for_log("has a live member");
    live.terminate().exits(0);
    bounded.wait().exits(0);
}

#[test]
fn a_stream_that_does_not_exist_is_named_by_validate_status_and_run() {
    let stream = Stream::new(Flavor::Redis7);
    let job = stream.job("");
    job.command("validate", &["--connect"]).exits(0).prints("stream events does not exist");
    job.command("status", &[]).exits(0).says("stream events does not exist");
    job.start(&[]).wait_for_log("stream events does not exist");
}

#[test]
fn a_source_that_is_out_of_memory_still_has_its_entries_acknowledged() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    let process = stream.job_into(sink.port, "").start(&[]);
    stream.add(10);
    stream.wait_until_acknowledged();
    process.signal(libc::SIGSTOP);
    stream.add(500);
    stream.redis.tell("CONFIG SET maxmemory 1");
    process.signal(libc::SIGCONT);
    stream.wait_until_acknowledged();
    stream.expected.assert_matches(&[&sink]);
}

#[test]
fn a_backfill_whose_stream_is_deleted_under_it_fails() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    stream.add(50_000);
    let proxy = Proxy::to(sink.port);
    proxy.delay_replies(20);
    let slow = "sink.batch.max-size: 1000\nsink.requests.max-inflight: 1\nparallelism: 1";
    let process = stream.job_into(proxy.port, slow).start(&["--from=2000-01-01"]);
    eventually("it counts", || !sink.keys().is_empty());
    stream.redis.tell("DEL events");
    process.wait().exits(1).says("deleted");
}

#[test]
fn entries_that_an_old_snapshot_takes_along_with_their_counts_are_reported_as_lost() {
    let stream = Stream::new(Flavor::Redis7);
    let process = stream.job("").start(&[]);
    for snapshot in ["SAVE", "PING"] {
        stream.add(500);
        stream.assert_matches_once_acknowledged();
        let taken = format!(r#""taken":{}"#, stream.redis.ask::<u32>("XLEN events"));
        let key = stream.redis.ask::<Vec<String>>("KEYS pfpipe:*commits*").remove(0);
        eventually("it is committed", || {
            stream.redis.ask::<Vec<String>>(&format!("HVALS {key}")).concat().contains(&taken)
        });
        stream.redis.tell(snapshot);
    }
    stream.redis.kill();
    stream.redis.restart();
    process.wait_for_log("at least 500 entries can't be replayed");
}

#[test]
fn replicas_share_the_streams_and_hand_them_over_without_reading_an_entry_twice() {
    let stream = Stream::new(Flavor::Redis8);
    let job = stream.job("pipeline: [foreach: {command: RPUSH, args: [\"'seen'\", e]}]");
    let start = || job.start(&[BY_PATTERN, "--set=source.claim-after=30s"]);
    let add = || stream.add_to_each(5);
    add();
    let last = under_load(add, || {
        let mut replicas = vec![start()];
        for shares in [&[3][..], &[2, 1], &[1, 1, 1], &[1, 1, 1, 0]] {
            replicas.resize_with(shares.len(), start);
            eventually("each has its part", || replicas.iter().map(streams_read).eq(shares.iter().copied().map(Some)));
        }
        let last = replicas.pop().unwrap();
        replicas.into_iter().for_each(|replica| _ = replica.terminate().exits(0));
        eventually("the spare one has them all", || streams_read(&last) == Some(3));
        last
    });
    stream.expected.wait_until_matches(&[&stream.redis]);
    last.terminate().exits(0);
    assert_eq!(stream.redis.ask::<u64>("LLEN seen"), 3 * stream.redis.ask::<u64>("XLEN events"));
}

#[test]
fn a_frozen_replicas_stream_is_taken_over_and_it_gives_way_when_it_wakes() {
    let (stream, sink) = (Stream::new(Flavor::Valkey), Redis::start());
    let job = stream.job_into(sink.port, "");
    let first = job.start(&[]);
    first.wait_for_log("reading");
    let second = job.start(&[]);
    second.wait_for_log("standing by");
    under_load(
        || stream.add(20),
        || {
            first.signal(libc::SIGSTOP);
            second.wait_for_log("reading");
        },
    );
    stream.wait_until_acknowledged();
    stream.expected.assert_matches(&[&sink]);
    first.signal(libc::SIGCONT);
    stream.add(20);
    eventually("one of them reads", || streams_read(&first).unwrap() + streams_read(&second).unwrap() == 1);
    stream.wait_until_acknowledged();
    sink.tell("FLUSHALL");
    stream.expected.wait_until_matches(&[&sink]);
}

#[test]
fn a_bounded_run_borrows_the_streams_of_the_live_job() {
    let stream = Stream::new(Flavor::Redis7);
    let job = stream.job("");
    let live = job.start(&[]);
    live.wait_for_log("reading");
    stream.add(100);
    job.run(&["--bounded"]).exits(0);
    stream.expected.assert_matches(&[&stream.redis]);
    stream.add(100);
    stream.assert_matches_once_acknowledged();
    job.run(&["--bounded", "--reset"]).exits(1).says("has live members");
}

#[test]
fn a_running_job_follows_a_group_that_an_operator_moves_back() {
    let stream = Stream::new(Flavor::Redis7);
    let _process = stream.job("").start(&[]);
    stream.add(30);
    stream.assert_matches_once_acknowledged();
    stream.redis.keys().iter().filter(|key| *key != "events").for_each(|key| stream.redis.tell(&format!("DEL {key}")));
    stream.redis.tell("XGROUP SETID events job 0");
    stream.expected.wait_until_matches(&[&stream.redis]);
}

#[test]
fn a_source_user_with_no_right_to_pfpipes_keys_still_counts_and_commits() {
    let stream = Stream::new(Flavor::Redis7);
    stream.redis.tell("ACL SETUSER narrow on >secret ~events +@all");
    let job = stream.job("source.username: narrow\nsource.password: secret");
    for _ in 0..2 {
        stream.add(10);
        job.run(&["--bounded"]).exits(0).says("read 10 records").says("refuses pfpipe's keys");
    }
    stream.assert_matches_once_acknowledged();
}

#[test]
fn entries_that_were_committed_while_the_source_was_full_are_not_taken_for_skipped() {
    let (stream, sink) = (Stream::new(Flavor::Redis7), Redis::start());
    let job = stream.job_into(sink.port, "");
    for limit in [0, 1, 0] {
        stream.redis.tell("CONFIG SET maxmemory 0");
        stream.add(100);
        stream.redis.tell(&format!("CONFIG SET maxmemory {limit}"));
        job.run(&["--bounded"]).exits(0).says("read 100 records").hides("moved");
    }
    sink.tell("FLUSHALL");
    job.run(&["--bounded"]).exits(0);
    stream.expected.assert_matches(&[&sink]);
}
