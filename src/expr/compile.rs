//! Walks sqlparser's tree, resolving names, and refuses what is not a Flink expression.

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    InTarget, Subscript, UnaryOperator,
};

use super::arithmetic::Arithmetic;
use super::compare::Comparison;
use super::like::Matching;
use super::{CompileError, FieldPath, Node, Type, Typed, Value, functions, literal, operators, parse};

/// Evaluation recurses, on threads with small stacks.
const MAX_DEPTH: usize = 128;

/// The fields that an expression can see.
pub trait Names {
    fn resolve(&mut self, name: &str) -> Result<Typed, CompileError>;

    /// Hears of each undeclared field of the payload that is reached through another.
    fn reached(&mut self, path: &FieldPath);
}

pub fn compile(text: &str, names: &mut dyn Names) -> Result<Typed, CompileError> {
    Compiler { names, depth: 0 }.compile(&parse::parse_expression(text)?)
}

struct Compiler<'a> {
    names: &'a mut dyn Names,
    depth: usize,
}

type Built = Result<Typed, CompileError>;

impl Compiler<'_> {
    fn compile(&mut self, expr: &Expr) -> Built {
        if self.depth == MAX_DEPTH {
            return Err(format!("the expression is nested more than {MAX_DEPTH} deep").into());
        }
        self.depth += 1;
        let built = match expr {
            Expr::Nested(inner) => self.compile(inner),
            Expr::BinaryOp { left, op, right } => self.binary(expr, left, op, right),
            Expr::Function(function) => self.function(function),
            _ => self.other(expr),
        };
        self.depth -= 1;
        built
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
                let root = self.compile(root)?;
                self.chain(root, access_chain)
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
                let tests = self.all(conditions.iter().map(|branch| &branch.condition))?;
                let mut results = self.all(conditions.iter().map(|branch| &branch.result))?;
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
        let (Some(name), FunctionArguments::List(list)) = (call.name.0[0].as_ident(), &call.args) else {
            return Err(format!("unknown function `{}`", call.name).into());
        };
        let arguments = list.args.iter().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let function = functions::find(&call.name.to_string());
        function.and_then(|function| function.bind(self.all(arguments)?)).map_err(|error| error.or_at(name.span))
    }

    fn path(&mut self, names: &[Ident]) -> Built {
        let root = self.names.resolve(&names[0].value).map_err(|error| error.or_at(names[0].span))?;
        self.fields(root, &names[1..])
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
                let element = operators::element(outer, self.compile(index)?)?;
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
