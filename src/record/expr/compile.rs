//! Walks sqlparser's tree, resolving names, and refuses what is not a Flink expression.

use sqlparser::ast::{AccessExpr, BinaryOperator, CastKind, Expr, Function, Ident, InTarget, Subscript, UnaryOperator};

use super::arithmetic::Arithmetic;
use super::compare::Comparison;
use super::like::Matching;
use super::{CompileError, FieldPath, Form, Node, Typed, functions, literal, operators, parse, spelling, syntax};
use crate::record::value::{Type, Value};

/// Evaluation recurses, on threads with small stacks.
const MAX_DEPTH: usize = 128;

/// What an expression can see.
pub trait Names {
    fn resolve(&mut self, name: &str) -> Result<Typed, CompileError>;

    /// A name in backticks.
    fn resolve_quoted(&mut self, name: &str) -> Result<Typed, CompileError> {
        self.resolve(name)
    }

    /// Hears of each field of the payload that is reached through another.
    fn reached(&mut self, path: &FieldPath);

    fn warn(&mut self, warning: String);

    /// `table.column`, where there is such a table.
    fn qualified(&mut self, _table: &str, _column: &str) -> Option<Result<Typed, CompileError>> {
        None
    }

    /// Hears of each part once it is compiled.
    fn compiled(&mut self, _part: &Typed) {}

    /// A part that has been computed already, as aggregates and keys have after `GROUP BY`.
    fn computed(&mut self, _part: &Expr) -> Option<Result<Typed, CompileError>> {
        None
    }
}

pub fn compile(expr: &Expr, names: &mut dyn Names) -> Result<Typed, CompileError> {
    Compiler { names, depth: 0, loose: false, volatile: None, parts: Vec::new() }.compile(expr)
}

struct Compiler<'a> {
    names: &'a mut dyn Names,
    depth: usize,
    /// Of the parts compiled so far inside the current one.
    loose: bool,
    volatile: Option<&'static str>,
    parts: Vec<Form>,
}

type Built = Result<Typed, CompileError>;

impl Compiler<'_> {
    fn compile(&mut self, expr: &Expr) -> Built {
        if self.depth == MAX_DEPTH {
            return Err(format!("the expression is nested more than {MAX_DEPTH} deep").into());
        }
        self.depth += 1;
        let (loose, volatile) = (std::mem::take(&mut self.loose), self.volatile.take());
        let siblings = std::mem::take(&mut self.parts);
        let computed = self.names.computed(expr).transpose()?;
        let operation = spelling::operation(expr).filter(|_| computed.is_none());
        let mut built = match expr {
            _ if let Some(computed) = computed => computed,
            Expr::Nested(inner) => self.compile(inner)?,
            Expr::BinaryOp { left, op, right } => self.binary(expr, left, op, right)?,
            Expr::Function(function) => self.function(function)?,
            _ => self.other(expr)?,
        };
        let parts = std::mem::replace(&mut self.parts, siblings);
        if let Some(operation) = operation {
            built.form = Form::call(&operation, &parts);
        }
        self.parts.push(built.form.clone());
        built.loose |= self.loose;
        built.volatile = built.volatile.or(self.volatile);
        built.warning.take().into_iter().for_each(|warning| self.names.warn(warning));
        (self.loose, self.volatile) = (loose || built.loose, volatile.or(built.volatile));
        self.depth -= 1;
        self.names.compiled(&built);
        Ok(built)
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Typed>, CompileError> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    fn optional(&mut self, expr: &Option<Box<Expr>>) -> Result<Option<Typed>, CompileError> {
        expr.as_deref().map(|expr| self.compile(expr)).transpose()
    }

    fn other(&mut self, expr: &Expr) -> Built {
        match expr {
            Expr::Identifier(name) => self.path(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => self.path(names),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let Expr::Identifier(first) = &**root else {
                    let root = self.compile(root)?;
                    return self.chain(root, access_chain);
                };
                let dotted = access_chain.iter().map_while(|step| match step {
                    AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
                    _ => None,
                });
                let names: Vec<_> = [first.clone()].into_iter().chain(dotted).collect();
                let root = self.path(&names)?;
                self.chain(root, &access_chain[names.len() - 1..])
            }
            Expr::Value(value) => literal::plain(&value.value).map_err(|error| error.or_at(value.span)),
            Expr::TypedString(typed) => literal::temporal(&typed.data_type, &typed.value.value),
            Expr::Interval(interval) => literal::interval(interval),
            Expr::Array(array) => operators::array(self.all(&array.elem)?),
            Expr::Tuple(values) => Ok(operators::row(self.all(values)?)),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => operators::not(self.compile(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => operators::negate(self.compile(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => self.compile(expr)?.expect("a number", Type::is_number),
            Expr::Cast { kind: kind @ (CastKind::Cast | CastKind::TryCast), expr, data_type, .. } => {
                let to = parse::parse_type(&data_type.to_string())?;
                operators::cast(self.compile(expr)?, to, *kind == CastKind::TryCast)
            }
            Expr::Cast { .. } => Err("Flink SQL has no `::`; write CAST(x AS type)".into()),
            Expr::Case { operand, conditions, else_result, .. } => {
                let operand = self.optional(operand)?;
                let (mut tests, mut results) = (Vec::new(), Vec::new());
                for branch in conditions {
                    tests.extend(match &branch.condition {
                        Expr::Function(values) if values.name.to_string().is_empty() => {
                            self.all(syntax::arguments(values))?
                        }
                        one => vec![self.compile(one)?],
                    });
                    results.resize(tests.len(), self.compile(&branch.result)?);
                }
                results.push(self.optional(else_result)?.unwrap_or(Typed::constant(Value::Null, Type::Null)));
                operators::case(operand, tests, results)
            }
            _ => match self.predicate(expr)? {
                (test, true) => operators::not(test),
                (test, false) => Ok(test),
            },
        }
    }

    /// A test, and whether it is negated.
    fn predicate(&mut self, expr: &Expr) -> Result<(Typed, bool), CompileError> {
        let mut has_truth = |operand, truth| operators::has_truth(self.compile(operand)?, truth);
        Ok(match expr {
            Expr::IsTrue(operand) => (has_truth(operand, Some(true))?, false),
            Expr::IsNotTrue(operand) => (has_truth(operand, Some(true))?, true),
            Expr::IsFalse(operand) => (has_truth(operand, Some(false))?, false),
            Expr::IsNotFalse(operand) => (has_truth(operand, Some(false))?, true),
            Expr::IsUnknown(operand) => (has_truth(operand, None)?, false),
            Expr::IsNotUnknown(operand) => (has_truth(operand, None)?, true),
            Expr::IsNull(operand) => (operators::is_null(self.compile(operand)?), false),
            Expr::IsNotNull(operand) => (operators::is_null(self.compile(operand)?), true),
            Expr::IsNotDistinctFrom(a, b) => (operators::is_same(self.compile(a)?, self.compile(b)?)?, false),
            Expr::IsDistinctFrom(a, b) => (operators::is_same(self.compile(a)?, self.compile(b)?)?, true),
            Expr::Between { expr, negated, low, high } => {
                (operators::between(self.compile(expr)?, self.compile(low)?, self.compile(high)?)?, *negated)
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                (operators::is_in(self.compile(expr)?, self.all(list)?)?, *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                (self.matches(Matching::Like, expr, pattern, escape_char)?, *negated)
            }
            Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                (self.matches(Matching::LikeIgnoringCase, expr, pattern, escape_char)?, *negated)
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                (self.matches(Matching::SimilarTo, expr, pattern, escape_char)?, *negated)
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                (functions::find("REGEXP")?.bind(self.all([&**expr, pattern])?)?, *negated)
            }
            Expr::IsJson { expr, kind, unique_keys: None, negated } => {
                (functions::is_json(self.compile(expr)?, kind.as_ref().map(ToString::to_string))?, *negated)
            }
            _ => return Err(CompileError { syntax: true, .."this SQL is not supported in an expression".into() }),
        })
    }

    fn matches(&mut self, matching: Matching, text: &Expr, pattern: &Expr, escape: &Option<Box<Expr>>) -> Built {
        operators::matches(matching, self.compile(text)?, self.compile(pattern)?, self.optional(escape)?)
    }

    fn binary(&mut self, whole: &Expr, left: &Expr, op: &BinaryOperator, right: &Expr) -> Built {
        let comparison = match op {
            BinaryOperator::And => return operators::logic(Node::And, self.all(terms(whole, op))?),
            BinaryOperator::Or => return operators::logic(Node::Or, self.all(terms(whole, op))?),
            BinaryOperator::StringConcat => return operators::concat(self.all(terms(whole, op))?),
            BinaryOperator::Overlaps => return functions::overlaps(self.compile(left)?, self.compile(right)?),
            BinaryOperator::Eq => Comparison::Equal,
            BinaryOperator::NotEq => Comparison::NotEqual,
            BinaryOperator::Lt => Comparison::Less,
            BinaryOperator::LtEq => Comparison::LessOrEqual,
            BinaryOperator::Gt => Comparison::Greater,
            BinaryOperator::GtEq => Comparison::GreaterOrEqual,
            _ => return operators::arithmetic(arithmetic(op)?, op, self.compile(left)?, self.compile(right)?),
        };
        operators::compare(comparison, self.compile(left)?, self.compile(right)?)
    }

    fn function(&mut self, call: &Function) -> Built {
        let Some(name) = call.name.0[0].as_ident().filter(|_| call.name.0.len() == 1) else {
            return Err(format!("unknown function `{}`", call.name).into());
        };
        let function = functions::find(&name.value);
        function
            .and_then(|function| function.bind(self.all(syntax::arguments(call))?))
            .map_err(|error| error.or_at(name.span))
    }

    fn path(&mut self, names: &[Ident]) -> Built {
        if let [table, column, rest @ ..] = names
            && let Some(found) = self.names.qualified(&table.value, &column.value)
        {
            return self.fields(found.map_err(|error| error.or_at(column.span))?, rest);
        }
        let first = &names[0];
        let root = match first.quote_style {
            Some(_) => self.names.resolve_quoted(&first.value),
            None => self.names.resolve(&first.value),
        };
        self.fields(root.map_err(|error| error.or_at(first.span))?, &names[1..])
    }

    fn fields(&mut self, root: Typed, names: &[Ident]) -> Built {
        self.check_steps(names.len())?;
        names.iter().try_fold(root, |row, name| {
            let field = operators::field(row, &name.value).map_err(|error| error.or_at(name.span))?;
            Ok(self.noted(field))
        })
    }

    fn chain(&mut self, root: Typed, steps: &[AccessExpr]) -> Built {
        self.check_steps(steps.len())?;
        steps.iter().try_fold(root, |outer, step| match step {
            AccessExpr::Dot(Expr::Identifier(name)) => self.fields(outer, std::slice::from_ref(name)),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                let index = self.compile(index)?;
                let form = match index.literal_text() {
                    Some(name) => outer.form.field(name),
                    None => Form::call("ELEMENT", [&outer.form, &index.form]),
                };
                let element = Typed { form, ..operators::element(outer, index)? };
                Ok(self.noted(element))
            }
            _ => Err(format!("`{step}` is neither a field nor an index").into()),
        })
    }

    fn check_steps(&self, steps: usize) -> Result<(), CompileError> {
        if self.depth + steps > MAX_DEPTH {
            Err(format!("a path has more than {MAX_DEPTH} steps").into())
        } else {
            Ok(())
        }
    }

    fn noted(&mut self, inner: Typed) -> Typed {
        inner.origin.iter().for_each(|path| self.names.reached(path));
        inner
    }
}

fn arithmetic(op: &BinaryOperator) -> Result<Arithmetic, CompileError> {
    match op {
        BinaryOperator::Plus => Ok(Arithmetic::Add),
        BinaryOperator::Minus => Ok(Arithmetic::Subtract),
        BinaryOperator::Multiply => Ok(Arithmetic::Multiply),
        BinaryOperator::Divide => Ok(Arithmetic::Divide),
        BinaryOperator::Modulo => Ok(Arithmetic::Remainder),
        _ => Err(format!("`{op}` is not a Flink SQL operator").into()),
    }
}

/// The operands of `a OR b OR ...`, found without recursion, since such a chain may be long.
fn terms<'e>(mut chain: &'e Expr, joiner: &BinaryOperator) -> Vec<&'e Expr> {
    let mut terms = Vec::new();
    while let Expr::BinaryOp { left, op, right } = chain
        && op == joiner
    {
        terms.push(&**right);
        chain = left;
    }
    terms.push(chain);
    terms.reverse();
    terms
}
