//! When a rule applies. A condition is true, false or, for lack of a fact, unknown.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::str::FromStr;

use super::glob;
use super::pattern::Pattern;
use crate::base::error::Result;

/// The facts are listed cheapest first, which is the order in which a rule asks for them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Test,
    Executable,
    Launcher,
    Ranks,
    Variable(String),
    Backend,
    BuildRow(String),
    ShmMib,
    Vendor,
    Gpus,
    Arch,
    GpuMemoryMib,
}

/// Whoever can say what a fact is for one test. `None` is unknown.
pub trait FactSource {
    fn text(&self, fact: &Fact) -> Option<Cow<'_, str>>;
    fn number(&self, fact: &Fact) -> Option<u64>;
}

pub enum Condition {
    Globs(Fact, Vec<String>),
    Numbers(Fact, Vec<Comparison>),
    NameRegexes(Vec<Pattern>),
    Unless(Vec<Condition>),
}

pub type Truth = Option<bool>;

impl Condition {
    /// For sorting: cheap facts first, and a regex before any fact that may start a tool.
    pub fn cost(&self) -> Fact {
        match self {
            Self::Globs(fact, _) | Self::Numbers(fact, _) => fact.clone(),
            Self::NameRegexes(_) => Fact::Ranks,
            Self::Unless(inner) => inner.iter().map(Self::cost).max().unwrap_or(Fact::Test),
        }
    }

    /// With no `facts`, all but the name is unknown.
    fn holds(&self, name: &str, facts: Option<&dyn FactSource>) -> Result<Truth> {
        let any = |globs: &[String], text: &str| globs.iter().any(|one| glob::matches(one, text));
        Ok(match self {
            Self::Globs(Fact::Test, globs) => Some(any(globs, name)),
            Self::Globs(fact, globs) => {
                facts.and_then(|f| f.text(fact)).map(|text| any(globs, &text))
            }
            Self::Numbers(fact, comparisons) => {
                let number = facts.and_then(|facts| facts.number(fact));
                number.map(|number| comparisons.iter().any(|comparison| comparison.admits(number)))
            }
            Self::NameRegexes(patterns) => Some(patterns.iter().try_fold(false, |found, p| {
                Ok::<_, crate::base::error::Error>(found || p.is_found_in(name)?)
            })?),
            Self::Unless(inner) => all_hold(inner, name, facts)?.map(|all| !all),
        })
    }
}

pub(crate) fn all_hold(
    conditions: &[Condition],
    name: &str,
    facts: Option<&dyn FactSource>,
) -> Result<Truth> {
    let mut all = Some(true);
    for condition in conditions {
        match condition.holds(name, facts)? {
            Some(false) => return Ok(Some(false)),
            Some(true) => {}
            None => all = None,
        }
    }
    Ok(all)
}

/// `4`, `>8`, `<= 4`, `!=2`.
pub struct Comparison {
    admitted: &'static [Ordering],
    bound: u64,
}

impl Comparison {
    fn admits(&self, number: u64) -> bool {
        self.admitted.contains(&number.cmp(&self.bound))
    }
}

impl FromStr for Comparison {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        use Ordering::{Equal, Greater, Less};
        let (operator, bound) = text.split_at(text.find(|c: char| c.is_ascii_digit()).ok_or(())?);
        let admitted: &[_] = match operator.trim() {
            "" | "=" | "==" => &[Equal],
            "!=" => &[Less, Greater],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            _ => return Err(()),
        };
        Ok(Self { admitted, bound: bound.trim().parse().map_err(drop)? })
    }
}
