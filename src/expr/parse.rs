//! Flink's SQL as a dialect of sqlparser: expressions and types, from text.

use sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName,
};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::decimal::MAX_PRECISION;
use super::{CompileError, Type};
use crate::suggest::did_you_mean;

/// A chain such as `a + a + ...` nests without parentheses, so only a limit on length keeps the stack safe.
const MAX_TOKENS: usize = 8192;
const MAX_TYPE_DEPTH: usize = 32;
/// `CHAR(n)` pads each value to its length.
const MAX_CHAR_LENGTH: u32 = 65_535;
const TYPE_NAMES: &str = "STRING CHAR VARCHAR BYTES BOOLEAN TINYINT SMALLINT INT INTEGER BIGINT DECIMAL FLOAT DOUBLE \
    DATE TIME TIMESTAMP TIMESTAMP_LTZ ARRAY MAP ROW";

pub fn parse_expression(text: &str) -> Result<Expr, CompileError> {
    parse_whole(text, |parser| parser.parse_expr())
}

pub fn parse_type(text: &str) -> Result<Type, CompileError> {
    parse_whole(text, |parser| data_type(parser, 0))
}

fn parse_whole<T>(text: &str, parse: fn(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T, CompileError> {
    let parsed = tokenize(text).and_then(|tokens| {
        let mut parser = Parser::new(&Flink).with_tokens_with_locations(tokens);
        let parsed = parse(&mut parser)?;
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(parsed),
            more => parser.expected("the end", more),
        }
    });
    parsed.map_err(syntax_error)
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens = Vec::new();
    for token in Tokenizer::new(&Flink, text).tokenize_with_location()? {
        match token.token {
            Token::Whitespace(_) => {}
            // Flink has no shift operator: this closes two types, as in `ARRAY<ARRAY<INT>>`.
            Token::ShiftRight => tokens.extend(std::iter::repeat_n(TokenWithSpan::new(Token::Gt, token.span), 2)),
            _ => tokens.push(token),
        }
    }
    if tokens.len() > MAX_TOKENS {
        return Err(ParserError::ParserError(format!("the expression is longer than {MAX_TOKENS} tokens")));
    }
    Ok(tokens)
}

/// sqlparser gives a position only inside its message.
fn syntax_error(error: ParserError) -> CompileError {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
        return "the expression is nested too deeply".into();
    };
    let (message, position) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
    let at = position.split_once(", Column: ").and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
    let message =
        message.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found");
    CompileError { message, at, syntax: true }
}

#[derive(Debug)]
struct Flink;

impl Dialect for Flink {
    fn is_identifier_start(&self, char: char) -> bool {
        char.is_alphabetic() || matches!(char, '_' | '$')
    }

    fn is_identifier_part(&self, char: char) -> bool {
        char.is_alphanumeric() || matches!(char, '_' | '$')
    }

    fn is_delimited_identifier_start(&self, char: char) -> bool {
        char == '`'
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn require_interval_qualifier(&self) -> bool {
        true
    }

    /// Takes words away from sqlparser, which reserves many that are common as field names.
    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let [first, second] = parser.peek_tokens_with_location();
        let Token::Word(word) = first.token else { return None };
        match (word.keyword, &second.token) {
            (Keyword::CASE | Keyword::NOT | Keyword::NULL | Keyword::TRUE | Keyword::FALSE, _)
            | (Keyword::ARRAY, Token::LBracket)
            | (Keyword::DATE | Keyword::TIME | Keyword::TIMESTAMP | Keyword::INTERVAL, Token::SingleQuotedString(_)) => {
                return None;
            }
            (Keyword::AND | Keyword::OR | Keyword::THEN | Keyword::WHEN | Keyword::ELSE | Keyword::SELECT, _) => {
                return Some(parser.expected("an expression", parser.peek_token()));
            }
            _ => parser.advance_token(),
        }
        let keyword = word.keyword;
        let name = word.into_ident(first.span);
        Some(match (keyword, second.token) {
            (Keyword::CAST, Token::LParen) => cast(parser, CastKind::Cast),
            (Keyword::TRY_CAST, Token::LParen) => cast(parser, CastKind::TryCast),
            (Keyword::MAP, Token::LBracket) if name.value == "MAP" => call(parser, name, Token::RBracket),
            (_, Token::LParen) => call(parser, name, Token::RParen),
            _ => Ok(Expr::Identifier(name)),
        })
    }
}

fn call(parser: &mut Parser<'_>, name: Ident, close: Token) -> Result<Expr, ParserError> {
    parser.advance_token();
    let arguments = parser.parse_comma_separated0(Parser::parse_expr, close.clone())?;
    parser.expect_token(&close)?;
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Ok(Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

/// sqlparser's tree can't hold Flink's types, so the target travels as its text.
fn cast(parser: &mut Parser<'_>, kind: CastKind) -> Result<Expr, ParserError> {
    parser.advance_token();
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let target = ObjectName::from(vec![Ident::new(data_type(parser, 0)?.to_string())]);
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind, expr, data_type: DataType::Custom(target, Vec::new()), format: None })
}

fn data_type(parser: &mut Parser<'_>, depth: usize) -> Result<Type, ParserError> {
    if depth > MAX_TYPE_DEPTH {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let name = parser.parse_identifier()?;
    let refuse = |problem: String| Err(ParserError::ParserError(format!("{problem}{}", name.span.start)));
    let upper = name.value.to_uppercase();
    let sizes = if upper == "ROW" { Vec::new() } else { sizes(parser)? };
    let digits = |default: u8| sizes.first().map_or(default, |size| *size as u8);
    let ty = match (upper.as_str(), sizes.as_slice()) {
        ("BOOLEAN", []) => Type::Boolean,
        ("TINYINT", []) => Type::TinyInt,
        ("SMALLINT", []) => Type::SmallInt,
        ("INT" | "INTEGER", []) => Type::Int,
        ("BIGINT", []) => Type::BigInt,
        ("FLOAT", []) => Type::Float,
        ("DOUBLE", []) => {
            let _ = parser.parse_keyword(Keyword::PRECISION);
            Type::Double
        }
        ("DECIMAL" | "DEC" | "NUMERIC", [] | [1..=38]) => Type::Decimal(digits(10), 0),
        ("DECIMAL" | "DEC" | "NUMERIC", [precision @ 1..=38, scale]) if scale <= precision => {
            Type::Decimal(digits(MAX_PRECISION), *scale as u8)
        }
        ("STRING" | "VARCHAR", []) => Type::String,
        ("VARCHAR", [length @ (1..)]) => Type::Varchar(*length),
        ("CHAR", []) => Type::Char(1),
        ("CHAR", [length @ 1..=MAX_CHAR_LENGTH]) => Type::Char(*length),
        ("BYTES" | "VARBINARY", []) => Type::Bytes,
        ("DATE", []) => Type::Date,
        ("TIME", [] | [0..=9]) => Type::Time(digits(0)),
        ("TIMESTAMP_LTZ", [] | [0..=9]) => Type::TimestampLtz(digits(6)),
        ("TIMESTAMP", [] | [0..=9]) => {
            let _ = parser.parse_keywords(&[Keyword::WITHOUT, Keyword::TIME, Keyword::ZONE]);
            let zoned = parser.parse_keywords(&[Keyword::WITH, Keyword::LOCAL, Keyword::TIME, Keyword::ZONE]);
            if zoned { Type::TimestampLtz(digits(6)) } else { Type::Timestamp(digits(6)) }
        }
        ("ARRAY", []) => Type::Array(enclosed(parser, |parser| data_type(parser, depth + 1))?.into()),
        ("MAP", []) => enclosed(parser, |parser| {
            let key = data_type(parser, depth + 1)?;
            parser.expect_token(&Token::Comma)?;
            Ok(Type::Map(key.into(), data_type(parser, depth + 1)?.into()))
        })?,
        ("ROW", []) => Type::Row(enclosed(parser, |parser| {
            parser.parse_comma_separated(|parser| Ok((parser.parse_identifier()?.value, data_type(parser, depth + 1)?)))
        })?),
        _ if TYPE_NAMES.split(' ').any(|known| known == upper) => {
            return refuse(format!("{upper} can't have this size"));
        }
        _ => return refuse(format!("unknown type `{}`{}", name.value, did_you_mean(&upper, TYPE_NAMES.split(' ')))),
    };
    let _ = parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
    Ok(ty)
}

/// The numbers in `DECIMAL(10, 2)`.
fn sizes(parser: &mut Parser<'_>) -> Result<Vec<u32>, ParserError> {
    if parser.peek_token().token != Token::LParen {
        return Ok(Vec::new());
    }
    let size = |parser: &mut Parser<'_>| Ok(parser.parse_literal_uint()?.try_into().unwrap_or(u32::MAX));
    enclosed(parser, |parser| parser.parse_comma_separated(size))
}

/// Between `<` and `>`, or between parentheses.
fn enclosed<T>(
    parser: &mut Parser<'_>,
    inside: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T, ParserError> {
    let close = if parser.consume_token(&Token::LParen) {
        Token::RParen
    } else {
        parser.expect_token(&Token::Lt)?;
        Token::Gt
    };
    let parsed = inside(parser)?;
    parser.expect_token(&close)?;
    Ok(parsed)
}
