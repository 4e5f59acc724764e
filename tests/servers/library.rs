//! A job inside another program.

use pfpipe::{Counter, Sink, Source};

use crate::support::*;

/// No other test of this binary runs a job in its own process.
fn threads_of_jobs() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| ["worker", "source", "shard", "closer", "http"].contains(&name.trim())).collect()
}

#[test]
fn a_job_that_has_returned_holds_no_port_and_no_thread() {
    let (world, port) = (World::new(2), free_port());
    let job = pfpipe::Job::new(&world.topic.name, Source::kafka(&world.topic.kafka.address(), &world.topic.name))
        .option("http.listen", format!("127.0.0.1:{port}"))
        .sink(Sink::hyperloglog(&format!("redis://{}", world.redis.address())).counter(Counter::new("k", "e")));
    for _ in 0..2 {
        world.produce(100);
        let stop = pfpipe::Stop::default();
        let (mut threads, mut health) = (Vec::new(), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                world.topic.wait_until_committed();
                (threads, health) = (threads_of_jobs(), http::get(port, "/healthz").0);
                stop.request();
            });
            job.run_until(&stop).unwrap();
        });
        assert!(!threads.is_empty() && health == 200);
        assert_eq!((threads_of_jobs(), http::get(port, "/healthz").0), (vec![], 0));
        world.assert_matches();
    }
}
