//! The SQL that sqlparser reads otherwise than Flink, or not at all.
//!
//! Every function becomes a plain call. Keywords among its arguments, such as a unit of time, become text.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, UnaryOperator, Value,
};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::parse::Flink;
use super::type_syntax;

type Parsed<T = Expr> = Result<T, ParserError>;

pub const AGGREGATES: &[&str] = &["COUNT", "APPROX_COUNT_DISTINCT", "SUM", "MIN", "MAX", "AVG"];

const WITHOUT_PARENTHESES: &[&str] =
    &["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"];

/// Takes words away from sqlparser, which reserves many that are common as field names.
pub fn prefix(parser: &mut Parser<'_>) -> Option<Parsed> {
    let [first, second] = parser.peek_tokens_with_location();
    let Token::Word(word) = first.token else { return None };
    match (word.keyword, &second.token) {
        (Keyword::NOT | Keyword::NULL | Keyword::TRUE | Keyword::FALSE, _)
        | (Keyword::ARRAY, Token::LBracket)
        | (Keyword::DATE | Keyword::TIME | Keyword::TIMESTAMP | Keyword::INTERVAL, Token::SingleQuotedString(_)) => {
            return None;
        }
        (Keyword::SELECT, _) | (Keyword::EXISTS, Token::LParen) => {
            let message = format!("a subquery is supported only in FROM: pfpipe does no joins{}", first.span.start);
            return Some(Err(ParserError::ParserError(message)));
        }
        (Keyword::AND | Keyword::OR | Keyword::THEN | Keyword::WHEN | Keyword::ELSE, _) => {
            return Some(parser.expected("an expression", parser.peek_token()));
        }
        _ => parser.advance_token(),
    }
    let keyword = word.keyword;
    let name = word.into_ident(first.span);
    let is_niladic = name.quote_style.is_none()
        && (name.value == "PI" || WITHOUT_PARENTHESES.contains(&&*name.value.to_uppercase()));
    Some(match (keyword, second.token) {
        (Keyword::CASE, _) => case(parser),
        (Keyword::CAST, Token::LParen) => cast(parser, CastKind::Cast),
        (Keyword::TRY_CAST, Token::LParen) => cast(parser, CastKind::TryCast),
        (Keyword::MAP, Token::LBracket) if name.value == "MAP" => map(parser, name),
        (_, Token::LParen) => function(parser, name),
        _ if is_niladic => Ok(Expr::Function(call(name, Vec::new()))),
        _ => Ok(Expr::Identifier(name)),
    })
}

/// `BETWEEN SYMMETRIC`, and `IS DISTINCT FROM`, whose right side sqlparser lets run on through `AND`.
pub fn infix(parser: &mut Parser<'_>, left: &Expr, precedence: u8) -> Option<Parsed> {
    let left = || Box::new(left.clone());
    if words(parser, "IS DISTINCT FROM") {
        return Some(parser.parse_subexpr(precedence).map(|right| Expr::IsDistinctFrom(left(), right.into())));
    }
    if words(parser, "IS NOT DISTINCT FROM") {
        return Some(parser.parse_subexpr(precedence).map(|right| Expr::IsNotDistinctFrom(left(), right.into())));
    }
    let forms = ["BETWEEN SYMMETRIC", "BETWEEN ASYMMETRIC", "NOT BETWEEN SYMMETRIC", "NOT BETWEEN ASYMMETRIC"];
    let form = one_of(parser, &forms)?;
    Some(parser.parse_between(*left(), false).map(|between| {
        let either_way = match between.clone() {
            Expr::Between { expr, negated, low, high } if form.ends_with(" SYMMETRIC") => {
                let swapped = Expr::Between { expr, negated, low: high, high: low };
                Expr::BinaryOp { left: between.into(), op: BinaryOperator::Or, right: swapped.into() }
            }
            plain => plain,
        };
        let nested = Expr::Nested(either_way.into());
        if form.starts_with("NOT") { Expr::UnaryOp { op: UnaryOperator::Not, expr: nested.into() } } else { nested }
    }))
}

/// Takes the words of `phrase` if they all come next.
pub fn words(parser: &mut Parser<'_>, phrase: &str) -> bool {
    let is_at = |(ahead, wanted): (usize, &str)| matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
    let found = phrase.split(' ').enumerate().all(is_at);
    if found {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    found
}

pub fn one_of(parser: &mut Parser<'_>, phrases: &[&'static str]) -> Option<&'static str> {
    phrases.iter().copied().find(|phrase| words(parser, phrase))
}

pub fn expect_words(parser: &mut Parser<'_>, phrase: &str) -> Parsed<()> {
    if words(parser, phrase) { Ok(()) } else { parser.expected(phrase, parser.peek_token()) }
}

fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn call(name: Ident, arguments: Vec<Expr>) -> Function {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }
}

pub fn arguments(function: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    let unnamed = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    unnamed.collect()
}

fn map(parser: &mut Parser<'_>, name: Ident) -> Parsed {
    parser.advance_token();
    let parts = parser.parse_comma_separated0(Parser::parse_expr, Token::RBracket)?;
    parser.expect_token(&Token::RBracket)?;
    Ok(Expr::Function(call(name, parts)))
}

/// In `CASE x WHEN 1, 2 THEN`, the values are a call with no name.
fn case(parser: &mut Parser<'_>) -> Parsed {
    let operand = if parser.peek_keyword(Keyword::WHEN) { None } else { Some(Box::new(parser.parse_expr()?)) };
    let mut conditions = Vec::new();
    while conditions.is_empty() || parser.peek_keyword(Keyword::WHEN) {
        expect_words(parser, "WHEN")?;
        let mut values = list(parser, &[])?;
        let condition = if values.len() == 1 { values.remove(0) } else { Expr::Function(call(Ident::new(""), values)) };
        expect_words(parser, "THEN")?;
        conditions.push(CaseWhen { condition, result: parser.parse_expr()? });
    }
    let else_result = if words(parser, "ELSE") { Some(Box::new(parser.parse_expr()?)) } else { None };
    expect_words(parser, "END")?;
    Ok(Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand,
        conditions,
        else_result,
    })
}

/// sqlparser's tree can't hold Flink's types, so the target travels as its text.
fn cast(parser: &mut Parser<'_>, kind: CastKind) -> Parsed {
    parser.advance_token();
    let expr = Box::new(parser.parse_expr()?);
    expect_words(parser, "AS")?;
    let target = ObjectName::from(vec![Ident::new(type_syntax::parse(parser)?.to_string())]);
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind, expr, data_type: DataType::Custom(target, Vec::new()), format: None })
}

fn function(parser: &mut Parser<'_>, mut name: Ident) -> Parsed {
    parser.advance_token();
    let upper = name.value.to_uppercase();
    let is_aggregate = AGGREGATES.contains(&upper.as_str());
    let distinct = is_aggregate && one_of(parser, &["DISTINCT", "ALL"]) == Some("DISTINCT");
    let arguments = match upper.as_str() {
        "JSON_OBJECT" | "JSON_ARRAY" => json_constructor(parser, upper == "JSON_OBJECT")?,
        _ if parser.peek_token_ref().token == Token::RParen => Vec::new(),
        "COUNT" if parser.consume_token(&Token::Mul) => Vec::new(),
        "TRIM" => trim(parser, &mut name)?,
        "POSITION" => {
            let needle = parser.parse_subexpr(Flink.prec_value(Precedence::Between))?;
            expect_words(parser, "IN")?;
            [vec![needle], list(parser, &["FROM"])?].concat()
        }
        "SUBSTRING" | "SUBSTR" | "OVERLAY" => list(parser, &["PLACING", "FROM", "FOR"])?,
        "EXTRACT" | "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
            let unit = unit(parser)?;
            let _ = parser.consume_token(&Token::Comma) || words(parser, "FROM");
            [vec![unit], list(parser, &[])?].concat()
        }
        "FLOOR" | "CEIL" | "CEILING" => {
            let value = parser.parse_expr()?;
            if words(parser, "TO") { vec![value, unit(parser)?] } else { vec![value] }
        }
        "JSON_VALUE" | "JSON_QUERY" | "JSON_EXISTS" => json_lookup(parser)?,
        _ => list(parser, &[])?,
    };
    parser.expect_token(&Token::RParen)?;
    let mut function = call(name, arguments);
    if let (true, FunctionArguments::List(list)) = (distinct, &mut function.args) {
        list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
    }
    if is_aggregate && words(parser, "FILTER") {
        parser.expect_token(&Token::LParen)?;
        expect_words(parser, "WHERE")?;
        function.filter = Some(parser.parse_expr()?.into());
        parser.expect_token(&Token::RParen)?;
    }
    if parser.peek_keyword(Keyword::OVER) {
        return Err(ParserError::ParserError(format!(
            "OVER windows are not supported, but for de-duplication by ROW_NUMBER() before a count{}",
            parser.peek_token().span.start
        )));
    }
    Ok(Expr::Function(function))
}

/// Expressions with commas, or any of `separators`, between them.
fn list(parser: &mut Parser<'_>, separators: &[&'static str]) -> Parsed<Vec<Expr>> {
    let mut all = vec![parser.parse_expr()?];
    while parser.consume_token(&Token::Comma) || one_of(parser, separators).is_some() {
        all.push(parser.parse_expr()?);
    }
    Ok(all)
}

fn unit(parser: &mut Parser<'_>) -> Parsed {
    Ok(text(parser.parse_identifier()?.value.to_uppercase().trim_start_matches("SQL_TSI_")))
}

fn trim(parser: &mut Parser<'_>, name: &mut Ident) -> Parsed<Vec<Expr>> {
    match one_of(parser, &["BOTH", "LEADING", "TRAILING"]) {
        Some("LEADING") => name.value = "LTRIM".into(),
        Some("TRAILING") => name.value = "RTRIM".into(),
        _ => {}
    }
    words(parser, "FROM");
    let first = parser.parse_expr()?;
    Ok(if words(parser, "FROM") { vec![parser.parse_expr()?, first] } else { vec![first] })
}

/// The document, the path, the type, the wrapper, and then a behaviour and a default for "empty" and for "error".
fn json_lookup(parser: &mut Parser<'_>) -> Parsed<Vec<Expr>> {
    let mut arguments = vec![parser.parse_expr()?];
    parser.expect_token(&Token::Comma)?;
    arguments.push(parser.parse_expr()?);
    arguments.push(text(if words(parser, "RETURNING") {
        type_syntax::parse(parser)?.to_string()
    } else {
        "STRING".into()
    }));
    let wrapper = one_of(parser, &["WITHOUT", "WITH CONDITIONAL", "WITH UNCONDITIONAL", "WITH"]);
    if wrapper.is_some() {
        words(parser, "ARRAY");
        words(parser, "WRAPPER");
    }
    arguments.extend([
        text(wrapper.unwrap_or("WITHOUT")),
        text(""),
        Expr::value(Value::Null),
        text(""),
        Expr::value(Value::Null),
    ]);
    let behaviours = ["NULL", "ERROR", "DEFAULT", "TRUE", "FALSE", "UNKNOWN", "EMPTY ARRAY", "EMPTY OBJECT"];
    while let Some(behaviour) = one_of(parser, &behaviours) {
        let default = if behaviour == "DEFAULT" { parser.parse_expr()? } else { Expr::value(Value::Null) };
        let place = if words(parser, "ON EMPTY") { 4 } else { expect_words(parser, "ON ERROR").map(|()| 6)? };
        (arguments[place], arguments[place + 1]) = (text(behaviour), default);
    }
    Ok(arguments)
}

/// Whether NULLs are kept, and then the elements, or the keys and values in turn.
fn json_constructor(parser: &mut Parser<'_>, is_object: bool) -> Parsed<Vec<Expr>> {
    const ON_NULL: &[&str] = &["NULL ON NULL", "ABSENT ON NULL"];
    let mut parts = Vec::new();
    let mut on_null = one_of(parser, ON_NULL);
    while on_null.is_none() && parser.peek_token_ref().token != Token::RParen {
        if is_object {
            words(parser, "KEY");
            parts.push(parser.parse_expr()?);
            if !parser.consume_token(&Token::Comma) {
                expect_words(parser, "VALUE")?;
            }
        }
        parts.push(match parser.parse_expr()? {
            // One constructor inside another is nested, not quoted.
            Expr::Function(inner)
                if matches!(&*inner.name.to_string().to_uppercase(), "JSON_OBJECT" | "JSON_ARRAY") =>
            {
                Expr::Function(call(Ident::new("JSON"), vec![Expr::Function(inner)]))
            }
            value => value,
        });
        on_null = one_of(parser, ON_NULL);
        if !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    parts.insert(0, Expr::value(Value::Boolean(on_null.map_or(is_object, |chosen| chosen == ON_NULL[0]))));
    Ok(parts)
}
