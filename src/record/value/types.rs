//! Flink's types, and one more for fields that declare none.

use std::fmt;

use super::decimal::MAX_PRECISION;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// Whatever the data holds.
    Any,
    /// The type of a bare `NULL`.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    /// Precision and scale.
    Decimal(u8, u8),
    Float,
    Double,
    String,
    Char(u32),
    Varchar(u32),
    Bytes,
    Date,
    Time(u8),
    Timestamp(u8),
    TimestampLtz(u8),
    Months,
    Millis,
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Row(Vec<(String, Type)>),
}

impl Type {
    /// Nothing can be said against a value of this type until a record supplies it.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Any | Self::Null)
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Self::Decimal(..) | Self::Float | Self::Double)
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Char(_) | Self::Varchar(_))
    }

    pub fn is_point_in_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::TimestampLtz(_))
    }

    pub fn is_temporal(&self) -> bool {
        self.is_point_in_time() || matches!(self, Self::Time(_))
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::Months | Self::Millis)
    }

    pub fn is_composite(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Row(_))
    }

    /// Precision and scale of an integer or a decimal.
    pub fn exact_digits(&self) -> Option<(u8, u8)> {
        match *self {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision, scale)),
            _ => None,
        }
    }

    /// The narrowest type that holds both, as the branches of a `CASE` need.
    pub fn common(&self, other: &Type) -> Option<Type> {
        use Type::*;
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Null, known) | (known, Null) => known.clone(),
            (Any, _) | (_, Any) => Any,
            (a, b) if a.is_text() && b.is_text() => String,
            (a, b) if a.is_number() && b.is_number() => a.common_number(b),
            (Time(a), Time(b)) => Time(*a.max(b)),
            (Timestamp(a), Timestamp(b)) => Timestamp(*a.max(b)),
            (Timestamp(a) | TimestampLtz(a), Timestamp(b) | TimestampLtz(b)) => TimestampLtz(*a.max(b)),
            (Date, finer) | (finer, Date) if finer.is_point_in_time() => finer.clone(),
            (Array(a), Array(b)) => Array(a.common(b)?.into()),
            (Map(a, x), Map(b, y)) => Map(a.common(b)?.into(), x.common(y)?.into()),
            (Row(a), Row(b)) if a.len() == b.len() => Row(a
                .iter()
                .zip(b)
                .map(|((name, a), (_, b))| Some((name.clone(), a.common(b)?)))
                .collect::<Option<_>>()?),
            _ => return None,
        })
    }

    fn common_number(&self, other: &Type) -> Type {
        match (self.exact_digits(), other.exact_digits()) {
            (Some(a), Some(b)) if self.is_integer() && other.is_integer() => if a > b { self } else { other }.clone(),
            (Some((p1, s1)), Some((p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                Self::Decimal(whole + scale, scale)
            }
            _ if [self, other].iter().all(|ty| ty.is_integer() || **ty == Self::Float) => Self::Float,
            _ => Self::Double,
        }
    }
}

/// Stored digests rest on these spellings.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "DECIMAL({precision}, {scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP_LTZ({precision})"),
            Self::Months => f.write_str("INTERVAL MONTH"),
            Self::Millis => f.write_str("INTERVAL SECOND"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|(name, ty)| format!("`{}` {ty}", name.replace('`', "``"))).collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
            Self::Any => f.write_str("ANY"),
            Self::Null => f.write_str("NULL"),
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::String => f.write_str("STRING"),
            Self::Bytes => f.write_str("BYTES"),
            Self::Date => f.write_str("DATE"),
        }
    }
}
