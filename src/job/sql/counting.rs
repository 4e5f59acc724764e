//! Plans an insert into counters with no state.
//!
//! Adding an element twice changes nothing. So `GROUP BY`, `DISTINCT` and de-duplication are left out, every record flows
//! on, and each aggregate's result is a placeholder. A distinct count's may go into the table as it is. Any other use of
//! a placeholder shows that its grouping needs state after all, and the script is planned again with that known.

use std::collections::{BTreeMap, BTreeSet};

use super::cut;
use crate::job::expression::Term;
use crate::job::text::Location;
use crate::record::expr::{Form, Node, Typed};
use crate::record::value::{Type, Value};
use crate::runtime::error::{Error, Result};

/// Names one grouping, `DISTINCT`, de-duplication or `UNION` of a script.
pub type Level = String;

/// What the rows of a query would be one of, had nothing been left out.
#[derive(Clone, Default)]
pub struct Grain {
    /// All that has been left out so far, the last one last.
    pub levels: Vec<Level>,
    pub keys: Vec<Term>,
    /// Whether there is exactly one row for each value of the keys.
    pub is_unique: bool,
    /// After `ROW_NUMBER()`: its placeholder. Only what follows from the keys is then the same for all duplicates.
    pub rank: Option<Form>,
    /// Of a named counter's grouping sets: the places of each one's keys.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// The result of an aggregate.
#[derive(Clone)]
pub struct Placeholder {
    pub form: Form,
    /// As the script has it.
    pub text: String,
    pub meaning: Meaning,
    /// Of its own grouping.
    pub grain: Grain,
}

#[derive(Clone)]
pub enum Meaning {
    /// How many different elements there are.
    Distinct { element: Box<Term>, condition: Option<Box<Term>>, rests_on: Option<Level> },
    /// One of the group's own texts, as `MIN` and `MAX` give.
    Pick,
    /// With why it is no distinct count.
    Other(String),
}

pub struct Counting {
    /// Whether the table has no `redis-key-field`.
    pub is_named: bool,
    stateful: BTreeSet<Level>,
    /// The levels that turn out to need state, and for each that is itself the cause, why.
    misused: BTreeMap<Level, Option<Error>>,
    placeholders: Vec<Placeholder>,
    /// The insert is planned once for each branch of a `UNION` of counts, and for each grouping set of a key. These are
    /// the choices of this round, each with how many there are.
    choices: Vec<(usize, usize)>,
    choices_made: usize,
    /// The names of a `UNION`'s columns, which its first branch gives.
    pub names: BTreeMap<Level, Vec<String>>,
}

pub fn level(kind: &str, at: &Location) -> Level {
    format!("{kind} at {at}")
}

impl Grain {
    /// One more level over `input`.
    pub fn over(input: Option<&Grain>, level: Level, keys: Vec<Term>) -> Self {
        let levels = input.into_iter().flat_map(|grain| grain.levels.clone()).chain([level]).collect();
        Self { levels, keys, is_unique: true, rank: None, sets: None }
    }

    /// A part of the form that the keys leave open.
    pub fn free_part<'f>(&self, form: &'f Form) -> Option<&'f Form> {
        form.free_part(|part| self.keys.iter().any(|key| cut::follows_from(part, &key.typed.form)))
    }
}

impl Counting {
    pub fn new(is_named: bool, stateful: BTreeSet<Level>) -> Self {
        let (misused, names) = Default::default();
        Self { is_named, stateful, misused, placeholders: Vec::new(), choices: Vec::new(), choices_made: 0, names }
    }

    pub fn can_leave_out(&self, level: &Level) -> bool {
        !self.stateful.contains(level)
    }

    pub fn needing_state(&self) -> Vec<Level> {
        self.misused.keys().cloned().collect()
    }

    /// Why that level needs state, where its own result is used.
    pub fn misuse_of(&self, level: &Level) -> Option<Error> {
        self.misused.get(level).cloned().flatten()
    }

    pub fn choose(&mut self, among: usize) -> usize {
        if self.choices_made == self.choices.len() {
            self.choices.push((0, among));
        }
        self.choices_made += 1;
        self.choices[self.choices_made - 1].0
    }

    /// False once every combination has been planned.
    pub fn next_choices(&mut self) -> bool {
        self.choices_made = 0;
        self.placeholders.clear();
        while let Some((choice, among)) = self.choices.pop() {
            if choice + 1 < among {
                self.choices.push((choice + 1, among));
                return true;
            }
        }
        false
    }

    pub fn add(&mut self, text: String, ty: Type, meaning: Meaning, grain: &Grain) -> Typed {
        let form = Form::source_field(&format!("{text} #{}", self.placeholders.len()));
        self.placeholders.push(Placeholder { form: form.clone(), text, meaning, grain: grain.clone() });
        Typed { form, ..Typed::new(Node::Constant(Value::Null), ty) }
    }

    /// The one that the form is, in whatever type.
    pub fn exactly(&self, mut form: &Form) -> Option<&Placeholder> {
        while let ([inner], true) = (form.parts(), form.operation().starts_with("CAST AS")) {
            form = inner;
        }
        self.placeholders.iter().find(|placeholder| placeholder.form == *form)
    }

    pub fn within<'c>(&'c self, form: &'c Form) -> impl Iterator<Item = &'c Placeholder> {
        self.placeholders.iter().filter(|placeholder| form.contains(&placeholder.form))
    }

    /// For a step with state, which must see the rows as they really are.
    pub fn needs_real_rows(&mut self, grain: Option<&Grain>, step: &str, at: &Location) {
        let Some(grain) = grain else { return };
        grain.levels.iter().for_each(|level| _ = self.misused.entry(level.clone()).or_default());
        let why = at.error(format_args!("{step} needs the counts themselves, and Redis keeps those; {READ_THEM}"));
        grain.levels.last().and_then(|level| self.misused.get_mut(level)).map(|known| known.get_or_insert(why));
    }

    /// For a term that is computed from each of the rows. `place` is such as "a condition".
    pub fn uses(&mut self, grain: Option<&Grain>, term: &Term, place: &str) -> Result<()> {
        for Placeholder { grain, text, .. } in self.within(&term.typed.form).cloned().collect::<Vec<_>>() {
            self.needs_real_rows(Some(&grain), &format!("{place} with {text}"), &term.at);
        }
        check_duplicates(grain, term)
    }
}

pub const READ_THEM: &str = "write COUNT(DISTINCT x) alone in a column, and do the rest where the counts are read";

/// After a de-duplication that was left out, a term must be the same for all the duplicates.
pub fn check_duplicates(grain: Option<&Grain>, term: &Term) -> Result<()> {
    let Some(free) = grain.filter(|grain| grain.rank.is_some()).and_then(|grain| grain.free_part(&term.typed.form))
    else {
        return Ok(());
    };
    Err(term.at.error(format_args!(
        "`{}` is not in the PARTITION BY of ROW_NUMBER(), so which duplicate is kept could change the count, and pfpipe \
         keeps no state to tell; if duplicates are copies of one event, take ROW_NUMBER() out: a repeat changes no count",
        free.to_string().split(" #").next().unwrap_or_default()
    )))
}
