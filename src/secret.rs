//! A value that is never shown, and may change while a job runs.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;

#[derive(Clone)]
pub struct Secret(Arc<dyn Fn() -> Result<String> + Send + Sync>);

impl Secret {
    /// `read` is called for each use, so that a rotated file is noticed.
    pub fn new(read: impl Fn() -> Result<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    pub fn reveal(&self) -> Result<String> {
        self.0()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
