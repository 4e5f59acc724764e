//! pfpipe's own spelling of each operator and literal, from which a [`super::Form`] takes its digest.
//!
//! Redis holds those digests, so a change here makes stored counters look like different ones. That is why nothing here
//! uses a library's `Display`, which an update could change.

use std::fmt::Write;

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, DateTimeField, Expr, Interval, JsonPredicateType, ObjectName, TimezoneInfo,
    UnaryOperator, Value,
};

/// What an expression does with its parts. None where it only names or brackets something.
pub(super) fn operation(expr: &Expr) -> Option<String> {
    let test = |name: &str, negated: &bool| if *negated { format!("NOT {name}") } else { name.into() };
    Some(match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } | Expr::Nested(_) => {
            return None;
        }
        Expr::Value(value) => literal(&value.value),
        Expr::TypedString(typed) => format!("{} {}", type_name(&typed.data_type), literal(&typed.value.value)),
        Expr::Interval(written) => interval(written),
        Expr::Function(function) => function_name(&function.name),
        Expr::BinaryOp { op, .. } => binary(op).into(),
        Expr::UnaryOp { op: UnaryOperator::Not, .. } => "NOT".into(),
        Expr::UnaryOp { op: UnaryOperator::Minus, .. } => "-".into(),
        Expr::UnaryOp { op: UnaryOperator::Plus, .. } => "+".into(),
        Expr::Cast { kind: CastKind::TryCast, data_type, .. } => format!("TRY_CAST AS {}", type_name(data_type)),
        Expr::Cast { data_type, .. } => format!("CAST AS {}", type_name(data_type)),
        Expr::Case { operand: Some(_), .. } => "CASE".into(),
        Expr::Case { .. } => "CASE WHEN".into(),
        Expr::Array(_) => "ARRAY".into(),
        Expr::Tuple(_) => "ROW".into(),
        Expr::IsTrue(_) => "IS TRUE".into(),
        Expr::IsNotTrue(_) => "IS NOT TRUE".into(),
        Expr::IsFalse(_) => "IS FALSE".into(),
        Expr::IsNotFalse(_) => "IS NOT FALSE".into(),
        Expr::IsNull(_) | Expr::IsUnknown(_) => "IS NULL".into(),
        Expr::IsNotNull(_) | Expr::IsNotUnknown(_) => "IS NOT NULL".into(),
        Expr::IsDistinctFrom(..) => "IS DISTINCT FROM".into(),
        Expr::IsNotDistinctFrom(..) => "IS NOT DISTINCT FROM".into(),
        Expr::Between { negated, .. } => test("BETWEEN", negated),
        Expr::In { negated, .. } => test("IN", negated),
        Expr::Like { negated, .. } => test("LIKE", negated),
        Expr::ILike { negated, .. } => test("ILIKE", negated),
        Expr::SimilarTo { negated, .. } => test("SIMILAR TO", negated),
        Expr::RLike { negated, .. } => test("REGEXP", negated),
        Expr::IsJson { kind: Some(kind), negated, .. } => test(&format!("IS JSON {}", json_kind(kind)), negated),
        Expr::IsJson { negated, .. } => test("IS JSON", negated),
        // The compiler refuses the rest.
        _ => String::new(),
    })
}

fn function_name(name: &ObjectName) -> String {
    let Some(name) = name.0.first().and_then(|part| part.as_ident()) else { return String::new() };
    let quote = if name.quote_style.is_some() { "`" } else { "" };
    format!("{quote}{}{quote}", name.value.to_uppercase())
}

fn binary(operator: &BinaryOperator) -> &'static str {
    match operator {
        BinaryOperator::Plus => "+",
        BinaryOperator::Minus => "-",
        BinaryOperator::Multiply => "*",
        BinaryOperator::Divide => "/",
        BinaryOperator::Modulo => "%",
        BinaryOperator::StringConcat => "||",
        BinaryOperator::Eq => "=",
        BinaryOperator::NotEq => "<>",
        BinaryOperator::Lt => "<",
        BinaryOperator::LtEq => "<=",
        BinaryOperator::Gt => ">",
        BinaryOperator::GtEq => ">=",
        BinaryOperator::And => "AND",
        BinaryOperator::Or => "OR",
        BinaryOperator::Overlaps => "OVERLAPS",
        _ => "",
    }
}

fn json_kind(kind: &JsonPredicateType) -> &'static str {
    match kind {
        JsonPredicateType::Value => "VALUE",
        JsonPredicateType::Scalar => "SCALAR",
        JsonPredicateType::Array => "ARRAY",
        JsonPredicateType::Object => "OBJECT",
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Boolean(true) => "true".into(),
        Value::Boolean(false) => "false".into(),
        Value::Number(digits, _) => digits.clone(),
        Value::SingleQuotedString(text) => quoted(text),
        Value::UnicodeStringLiteral(text) => unicode(text),
        _ => String::new(),
    }
}

/// A quote is doubled, unless it follows a backslash or is one of a pair.
fn quoted(text: &str) -> String {
    let (mut spelt, mut chars, mut is_after_backslash) = (String::from("'"), text.chars().peekable(), false);
    while let Some(char) = chars.next() {
        spelt.push(char);
        if char != '\'' {
            is_after_backslash = char == '\\';
        } else if !is_after_backslash {
            chars.next_if_eq(&'\'');
            spelt.push('\'');
        }
    }
    spelt + "'"
}

fn unicode(text: &str) -> String {
    let mut spelt = String::from("U&'");
    for char in text.chars() {
        let _ = match u32::from(char) {
            _ if matches!(char, '\'' | '\\') => write!(spelt, "{char}{char}"),
            ..0x80 => write!(spelt, "{char}"),
            code @ 0x80..=0xFFFF => write!(spelt, "\\{code:04X}"),
            code => write!(spelt, "\\+{code:06X}"),
        };
    }
    spelt + "'"
}

/// The type of a literal, or the target of a cast, which the parser has spelt as pfpipe's `Type` does.
fn type_name(data_type: &DataType) -> String {
    let temporal = |name: &str, precision: &Option<u64>, zone: &TimezoneInfo| {
        let precision = precision.map(|digits| format!("({digits})")).unwrap_or_default();
        match zone {
            TimezoneInfo::None => format!("{name}{precision}"),
            TimezoneInfo::Tz => format!("{name}TZ{precision}"),
            TimezoneInfo::WithTimeZone => format!("{name}{precision} WITH TIME ZONE"),
            _ => format!("{name}{precision} WITHOUT TIME ZONE"),
        }
    };
    match data_type {
        DataType::Date => "DATE".into(),
        DataType::Time(precision, zone) => temporal("TIME", precision, zone),
        DataType::Timestamp(precision, zone) => temporal("TIMESTAMP", precision, zone),
        DataType::Custom(name, _) => function_name(name),
        _ => String::new(),
    }
}

fn interval(interval: &Interval) -> String {
    let Interval { value, leading_field, leading_precision, last_field, fractional_seconds_precision } = interval;
    let amount = if let Expr::Value(value) = &**value { literal(&value.value) } else { String::new() };
    if let (Some(DateTimeField::Second), Some(whole), Some(fraction)) =
        (leading_field, leading_precision, fractional_seconds_precision)
    {
        return format!("INTERVAL {amount} SECOND ({whole}, {fraction})");
    }
    let mut words = vec![format!("INTERVAL {amount}")];
    words.extend(leading_field.iter().map(|field| unit(field).into()));
    words.extend(leading_precision.map(|digits| format!("({digits})")));
    words.extend(last_field.iter().map(|field| format!("TO {}", unit(field))));
    words.extend(fractional_seconds_precision.map(|digits| format!("({digits})")));
    words.join(" ")
}

fn unit(field: &DateTimeField) -> &'static str {
    match field {
        DateTimeField::Year => "YEAR",
        DateTimeField::Years => "YEARS",
        DateTimeField::Quarter => "QUARTER",
        DateTimeField::Month => "MONTH",
        DateTimeField::Months => "MONTHS",
        DateTimeField::Week(_) => "WEEK",
        DateTimeField::Weeks => "WEEKS",
        DateTimeField::Day => "DAY",
        DateTimeField::Days => "DAYS",
        DateTimeField::Hour => "HOUR",
        DateTimeField::Hours => "HOURS",
        DateTimeField::Minute => "MINUTE",
        DateTimeField::Minutes => "MINUTES",
        DateTimeField::Second => "SECOND",
        DateTimeField::Seconds => "SECONDS",
        _ => "",
    }
}
