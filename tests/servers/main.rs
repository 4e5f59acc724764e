//! Tests on real Kafka and Redis. "Matches" means that every key has the registers that plain `PFADD` gives.

mod bounded;
mod delivery;
mod groups;
mod poison;
mod startup;
mod support;
