//! The one consumer that keeps the shared streams' markers, and so repairs them.
//!
//! Its markers vouch for what every consumer has acknowledged. That is sound only if they all write to the primaries
//! that it watches, so it publishes its link's witness, and no consumer acknowledges without having seen that on its
//! own link. Whatever was given out before the witness was published is in doubt, and is repaired.

use super::Names;
use super::server::Server;
use crate::progress::Witness;
use crate::runtime::error::{Error, Result};
use crate::runtime::hash::hash;

pub struct Keeper {
    /// The leases' names. Jobs that share a group's name and read other streams each have their own keeper.
    office: String,
    notice: String,
    is_held: bool,
    /// The witness, for as long as it has stood without a break.
    published: Option<String>,
}

impl Keeper {
    pub fn new(names: &Names) -> Self {
        let streams = match names {
            Names::Listed(streams) => hash(streams.join("\0").as_bytes()),
            Names::Pattern(glob) => hash(glob.as_bytes()),
        } as u32;
        let (office, notice) = (format!("keeper:{streams:08x}"), format!("witness:{streams:08x}"));
        Self { office, notice, is_held: false, published: None }
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Takes the office if it is free, and renews it if it is held.
    pub fn keep_up(&mut self, server: &Server) -> Result<()> {
        if self.is_held {
            self.is_held = server.renew(&self.office, server.consumer())?;
        } else {
            self.published = None;
            self.is_held = server.hold(&self.office)?;
        }
        Ok(())
    }

    pub fn publish(&mut self, server: &Server, witness: &Witness) -> Result<()> {
        let witness = serde_json::to_string(witness).unwrap_or_default();
        if self.published.as_ref() == Some(&witness) {
            return self.confirm(server);
        }
        if !self.is_held {
            return Err(deposed());
        }
        server.redis.query::<()>(&self.notice, &server.set_lease(&self.notice, &witness))?;
        self.published = Some(witness);
        Ok(())
    }

    /// Fails, and gives the office up, where the witness has lapsed: a consumer may have acknowledged without it.
    pub fn confirm(&mut self, server: &Server) -> Result<()> {
        match &self.published {
            Some(witness) if server.renew(&self.notice, witness)? => Ok(()),
            _ => {
                self.is_held = false;
                Err(deposed())
            }
        }
    }

    /// The witness of whoever is the keeper.
    pub fn witness(&self, server: &Server) -> Result<Option<Witness>> {
        Ok(server.holder(&self.notice)?.and_then(|witness| serde_json::from_str(&witness).ok()))
    }

    /// The next keeper then need not wait for the leases to run out.
    pub fn resign(&mut self, server: &Server) {
        if let Some(witness) = self.published.take() {
            server.release(&self.notice, &witness);
        }
        if self.is_held {
            server.release(&self.office, server.consumer());
        }
    }
}

fn deposed() -> Error {
    Error::outage("this replica's lease on the streams' markers has lapsed")
}
