//! `TUMBLE`. Its bounds are columns like any other. On a source with no end it also gives the job its window.

use std::time::Duration;

use jiff::SignedDuration;

use super::relation::Relation;
use crate::error::Result;
use crate::expr::{Node, Typed};
use crate::job::expression::Term;
use crate::job::options::Options;
use crate::job::planner::Planner;
use crate::job::settings;
use crate::job::text::{self, Location, Text};
use crate::operator::window::{Late, Window};
use crate::value::{Type, Value};

pub struct Windows {
    /// `window.*` options from `SET`, which win over what the script implies.
    pub options: Options,
    pub watermark: Option<(Text, Text)>,
    /// The window of the first `TUMBLE`, and where that is.
    size: Option<(Duration, Location)>,
}

fn duration(term: &Term) -> Option<Duration> {
    if let Node::Constant(Value::Millis(millis @ 0..)) = term.typed.node {
        Some(Duration::from_millis(millis as u64))
    } else {
        None
    }
}

impl Windows {
    pub fn new(options: Options, watermark: Option<(Text, Text)>) -> Self {
        Self { options, watermark, size: None }
    }

    /// `window_start`, `window_end` and `window_time`.
    pub fn tumble(
        &mut self,
        planner: &mut Planner,
        input: &mut Relation,
        time: &Text,
        size: &Text,
    ) -> Result<[Term; 3]> {
        let time = input.compile(planner, time)?.checked(Typed::point_in_time)?;
        let length = duration(&input.compile(planner, size)?).filter(|length| !length.is_zero());
        let length =
            length.ok_or_else(|| size.at.error("expected a length in days or less, such as INTERVAL '1' HOUR"))?;
        if !planner.source.connector.is_bounded() {
            if self.size.get_or_insert((length, size.at.clone())).0 != length {
                return Err(size.at.error("on a source with no end, all of a script's windows must have one size"));
            }
            planner.read_time_here(&mut input.stream, &time);
        }
        let window = Window {
            size: length,
            lateness: Duration::ZERO,
            late: Late::Drop,
            idle_timeout: None,
            max_ahead: Duration::ZERO,
        };
        let whole = SignedDuration::try_from(length).unwrap_or_default();
        let bounds = [
            ("window_start", SignedDuration::ZERO),
            ("window_end", whole),
            ("window_time", whole - SignedDuration::from_millis(1)),
        ];
        Ok(bounds.map(|(name, later)| {
            let bound = Typed::call([time.typed.clone()], Type::Timestamp(3), move |values, cx| {
                Ok(Value::Timestamp(
                    window.start(window.containing(values[0].local(cx.zone)?)).saturating_add(later),
                    3,
                ))
            });
            Term::new(bound, name, &time.at)
        }))
    }

    /// Before an operator with state. Flink would keep one that is not by window for ever, which pfpipe can't.
    pub fn admit(&self, planner: &mut Planner, is_by_window: bool, at: &Location) -> Result<()> {
        let Some((size, window_at)) = &self.size else { return Ok(()) };
        if !is_by_window {
            return Err(
                at.error("on a source with no end, group by window_start; ORDER BY and LIMIT need a bounded one")
            );
        }
        if planner.settings.window.is_none() {
            let lateness = self.lateness(planner).ok_or_else(|| {
                window_at
                    .error("the source table needs a watermark of the form WATERMARK FOR t AS t - INTERVAL '5' SECOND")
            })?;
            let millis = |length: &Duration| format!("{}ms", length.as_millis());
            let implied = [
                ("size", millis(size)),
                ("lateness", millis(&lateness)),
                ("late", "drop".into()),
                ("idle-timeout", "never".into()),
            ];
            let unset = implied.into_iter().filter(|(key, _)| *key == "size" || self.options.node(key).is_none());
            let entries: Vec<_> = unset
                .map(|(key, value)| (Text::exact(key, window_at), text::Node::Scalar(Text::exact(value, window_at))))
                .collect();
            let window = settings::window(&self.options.clone().overridden(&entries)?, planner.settings.on_error)?;
            planner.settings.window = window.map(|window| settings::WindowSettings { time: None, ..window });
        }
        Ok(())
    }

    fn lateness(&self, planner: &mut Planner) -> Option<Duration> {
        let (_, expression) = self.watermark.as_ref()?;
        match super::group::parsed(expression)? {
            sqlparser::ast::Expr::Identifier(_) => Some(Duration::ZERO),
            sqlparser::ast::Expr::BinaryOp { op: sqlparser::ast::BinaryOperator::Minus, right, .. } => {
                duration(&planner.compile(&Default::default(), &Text::exact(right.to_string(), &expression.at)).ok()?)
            }
            _ => None,
        }
    }
}
