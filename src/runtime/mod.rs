//! What any long-running program needs: errors, threads, memory, telemetry and small helpers. It imports no other folder.

pub mod clock;
pub mod error;
#[cfg(test)]
pub mod fuzz;
pub mod hash;
pub mod http;
pub mod memory;
pub mod pipes;
pub mod secret;
pub mod suggest;
pub mod telemetry;
pub mod threads;
pub mod units;
