//! A sink that hands each item to a function: for `try`, `test` and the Rust API.

use std::fmt;
use std::sync::Arc;

use super::{Connected, Flush, Role, Sink, Target};
use crate::error::Result;
use crate::operator::Item;

type Observe = dyn Fn(&Item, &[u8]) + Send + Sync;

#[derive(Clone)]
pub struct Observer(pub Arc<Observe>);

impl fmt::Display for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

impl Target for Observer {
    fn role(&self) -> Role {
        Role::Display
    }

    fn open(&self, _: Connected) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }
}

impl Sink for Observer {
    fn add(&mut self, item: &Item, bytes: &[u8]) {
        self.0(item, bytes);
    }

    fn flush(&mut self) -> Flush {
        Box::pin(async { Ok(()) })
    }
}
