//! A value that is never shown, and may change while a job runs.

use std::fmt;
use std::sync::Arc;

use crate::runtime::error::Result;

#[derive(Clone)]
pub struct Secret {
    read: Arc<dyn Fn() -> Result<String> + Send + Sync>,
    may_change: bool,
}

impl Secret {
    /// `read` is called for each use, so that a rotated file is noticed. It may block.
    pub fn new(read: impl Fn() -> Result<String> + Send + Sync + 'static) -> Self {
        Self { read: Arc::new(read), may_change: true }
    }

    pub fn fixed(value: impl Into<String>) -> Self {
        let value = value.into();
        Self { may_change: false, ..Self::new(move || Ok(value.clone())) }
    }

    /// A part of this one, such as the password in a URL.
    pub fn map(&self, part: impl Fn(String) -> Result<String> + Send + Sync + 'static) -> Self {
        let whole = self.clone();
        Self { may_change: self.may_change, ..Self::new(move || part(whole.reveal()?)) }
    }

    pub fn may_change(&self) -> bool {
        self.may_change
    }

    pub fn reveal(&self) -> Result<String> {
        (self.read)()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
