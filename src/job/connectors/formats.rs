//! The options of the formats.

use std::sync::Arc;

use crate::error::Result;
use crate::format::Format;
use crate::format::json::Json;
use crate::job::options::{Kind, Options, Spec};

const FORMATS: &[&str] = &["json"];

pub const OPTIONS: &[Spec] = &[Spec("format", Kind::Choice(FORMATS), "How a message is written. Default json.")];

pub fn format(options: &Options) -> Result<Arc<dyn Format>> {
    options.choice("format", FORMATS)?;
    Ok(Arc::new(Json::default()))
}
