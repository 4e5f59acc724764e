//! Which records each counter counts: the filters on the way to it, its `where`, and its `time`.

use super::logical::{Counter, Key, Logical, Operand, Step};
use crate::record::expr::compare::Comparison;
use crate::record::expr::{Expression, Form, Node};
use crate::record::value::Value;
use crate::runtime::hash::hash;

pub struct Selection<'l> {
    pub counter: &'l Counter,
    /// Of all that decides which records it counts, and in which bucket.
    pub digest: u32,
    /// A digest of each condition that a record must meet.
    pub conditions: Vec<u64>,
}

impl Logical {
    pub fn selections(&self) -> Vec<Selection<'_>> {
        let mut selections = Vec::new();
        let (mut steps, mut filters) = (Vec::new(), Vec::new());
        let stages = self.stages.iter().map(|stage| (true, &stage.steps));
        for (is_stage, chain) in self.branches.iter().map(|steps| (false, steps)).chain(stages) {
            // Any earlier chain may feed a stage.
            let (first_step, first_filter) = if is_stage { (0, 0) } else { (steps.len(), filters.len()) };
            for step in chain {
                match step {
                    Step::Count(counter) => {
                        let time = if let Key::Named { time, .. } = &counter.key { time.as_ref() } else { None };
                        let own =
                            [counter.condition.as_ref(), time].map(|operand| operand.map_or(0, |it| it.form.digest()));
                        let digest = hash(&[&steps[first_step..], &own.map(u64::to_le_bytes).concat()].concat()) as u32;
                        let all =
                            filters[first_filter..].iter().copied().chain(&counter.condition).flat_map(conditions);
                        let conditions = all.map(|condition| condition.form.digest()).collect();
                        selections.push(Selection { counter, digest, conditions });
                    }
                    Step::Show { .. } | Step::Foreach { .. } => {}
                    _ => step.describe(&mut steps),
                }
                if let Step::Filter(filter) = step {
                    filters.push(filter);
                }
            }
        }
        selections
    }

    /// Makes each counter count only the records that a new condition leaves out, and that meet all the others.
    ///
    /// The condition must be FALSE. One that is NULL, as after its field was renamed, says nothing of the record.
    pub fn keep_only_left_out(&mut self, is_new: impl Fn(u64) -> bool) {
        let mut new = Vec::new();
        let stages = self.stages.iter_mut().map(|stage| (true, &mut stage.steps));
        for (is_stage, chain) in self.branches.iter_mut().map(|steps| (false, steps)).chain(stages) {
            let first = if is_stage { 0 } else { new.len() };
            let split = |operand: &Operand| -> (Vec<_>, Vec<_>) {
                conditions(operand).into_iter().partition(|condition| is_new(condition.form.digest()))
            };
            for step in chain {
                match step {
                    Step::Filter(filter) => {
                        let (own, old) = split(filter);
                        new.extend(own);
                        *filter = all_of(&old);
                    }
                    Step::Count(counter) => {
                        let (own, mut old) = counter.condition.as_ref().map(split).unwrap_or_default();
                        old.push(is_false(&all_of(&[&new[first..], &own].concat())));
                        counter.condition = Some(all_of(&old));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// The parts that `AND` joins.
fn conditions(whole: &Operand) -> Vec<Operand> {
    match (whole.expression.node(), whole.form.operation(), whole.form.parts()) {
        (Node::And(nodes), "AND", forms) if nodes.len() == forms.len() => {
            nodes.iter().zip(forms).flat_map(|(node, form)| conditions(&operand(node.clone(), form.clone()))).collect()
        }
        _ => vec![whole.clone()],
    }
}

fn all_of(conditions: &[Operand]) -> Operand {
    let nodes = conditions.iter().map(|condition| condition.expression.node().clone()).collect();
    operand(Node::And(nodes), Form::call("AND", conditions.iter().map(|condition| &condition.form)))
}

fn is_false(condition: &Operand) -> Operand {
    let sides = [condition.expression.node().clone(), Node::Constant(Value::Bool(false))];
    operand(Node::Compare(Comparison::Equal, sides.into()), Form::call("IS FALSE", [&condition.form]))
}

fn operand(node: Node, form: Form) -> Operand {
    Operand { expression: Expression::new(node, form.to_string()), form }
}
