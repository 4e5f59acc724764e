//! Flink's SQL as a dialect of sqlparser: expressions and types, from text.

use sqlparser::ast::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::{Keyword, RESERVED_FOR_IDENTIFIER};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::{CompileError, syntax, type_syntax};
use crate::record::value::Type;

/// A chain such as `a + a + ...` nests without parentheses, so only a limit on length keeps the stack safe.
pub const MAX_TOKENS: usize = 8192;

pub fn parse_expression(text: &str) -> Result<Expr, CompileError> {
    parse_whole(text, |parser| parser.parse_expr())
}

pub fn parse_type(text: &str) -> Result<Type, CompileError> {
    parse_whole(text, type_syntax::parse)
}

fn parse_whole<T>(text: &str, parse: fn(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T, CompileError> {
    let parsed = tokenize(text).and_then(|tokens| {
        if tokens.len() > MAX_TOKENS {
            return Err(too_long());
        }
        let mut parser = Parser::new(&Flink).with_tokens_with_locations(tokens);
        let parsed = parse(&mut parser)?;
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(parsed),
            more => parser.expected("the end", more),
        }
    });
    parsed.map_err(syntax_error)
}

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens = Vec::new();
    for token in Tokenizer::new(&Flink, text).tokenize_with_location()? {
        match token.token {
            Token::Whitespace(Whitespace::MultiLineComment(hint))
                if hint.starts_with('+') && hint.to_uppercase().contains("OPTIONS") =>
            {
                return Err(ParserError::ParserError(format!(
                    "an OPTIONS hint is not supported; use --set{}",
                    token.span.start
                )));
            }
            Token::Whitespace(_) => {}
            Token::Overlap => return Err(ParserError::ParserError(format!("write AND for `&&`{}", token.span.start))),
            // Flink has no shift operator: this closes two types, as in `ARRAY<ARRAY<INT>>`.
            Token::ShiftRight => tokens.extend(std::iter::repeat_n(TokenWithSpan::new(Token::Gt, token.span), 2)),
            _ => tokens.push(token),
        }
    }
    Ok(tokens)
}

pub fn too_long() -> ParserError {
    ParserError::ParserError(format!("the expression is longer than {MAX_TOKENS} tokens"))
}

/// sqlparser gives a position only inside its message.
pub fn syntax_error(error: ParserError) -> CompileError {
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
pub struct Flink;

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

    /// Otherwise an error after `NOT` is lost, as it is tried again as a name.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword == Keyword::NOT || RESERVED_FOR_IDENTIFIER.contains(&keyword)
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        syntax::prefix(parser)
    }

    fn parse_infix(&self, parser: &mut Parser<'_>, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        syntax::infix(parser, left, precedence)
    }
}
