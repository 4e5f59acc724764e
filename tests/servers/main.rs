//! Tests on real Kafka and Redis. "Matches" means that every key has the registers that plain `PFADD` gives.

mod bounded;
mod chaos;
mod cluster;
mod counts;
mod dead_letters;
mod delivery;
mod flink;
mod formats;
mod gears;
mod groups;
mod helm;
mod library;
mod logs;
mod page;
mod poison;
mod proxies;
mod recovery;
mod repair;
mod security;
mod startup;
mod streams;
mod support;
mod telemetry;
mod upgrade;
mod windows;
