//! Gives a decoded value its declared type, as Flink's formats do, but never by dropping digits.

use super::json;
use crate::expr::cast::{cast, each_part};
use crate::expr::{Context, Fault, Type, Value};

#[inline]
pub fn convert<'a>(value: Value<'a>, to: &Type, lenient: bool, cx: Context<'a>) -> Result<Value<'a>, Fault> {
    match (value, to) {
        (Value::Null, _) | (Value::Text(_), Type::String) | (Value::Int(_), Type::BigInt) => Ok(value),
        _ => change(value, to, lenient, cx).or_else(|fault| if lenient { Ok(Value::Null) } else { Err(fault) }),
    }
}

fn change<'a>(value: Value<'a>, to: &Type, lenient: bool, cx: Context<'a>) -> Result<Value<'a>, Fault> {
    match value {
        _ if to.is_composite() => each_part(value, to, cx, |part, to| convert(part, to, lenient, cx)),
        // A declared length is not enforced on input.
        _ if to.is_text() && value.is_composite() => {
            Ok(Value::Text(json::to_text(value, json::Style::FLINK_FIELD, cx)))
        }
        _ if to.is_text() => value.text(cx).map(Value::Text),
        Value::Bool(_) if to.is_number() => Err(value.is_not("a number")),
        Value::Text(text) if to.is_integer() => {
            cast(Value::Int(text.trim_ascii().parse().map_err(|_| value.is_not("an integer"))?), &Type::Any, to, cx)
        }
        _ if to.is_integer() => cast(Value::Int(value.integer()?), &Type::Any, to, cx),
        Value::Text(text) if *to == Type::Bytes => {
            Ok(Value::Bytes(cx.arena.alloc_slice_copy(&crate::expr::decode_base64(text)?)))
        }
        Value::Text(text) if *to == Type::Boolean => cast(Value::Text(text.trim_ascii()), &Type::Any, to, cx),
        _ => match cast(value, &Type::Any, to, cx)? {
            Value::Null => Err(Fault::new(format!("found a number that does not fit in {to}"))),
            converted => Ok(converted),
        },
    }
}
