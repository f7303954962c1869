//! The built-in rules, which are `rules/rocshmem.toml`.
//!
//! Nearly every run loads them, and the TOML parser would be a tenth of its cost. That file keeps
//! to keys and plain strings, so it is split at its quotes. A test holds this against the parser.

use std::path::Path;
use std::rc::Rc;

use super::backend::Detection;
use super::condition::{Condition, Fact};
use super::origin::Origin;
use super::pattern::Pattern;
use super::rule::{Actions, Rule, RulesFile};
use crate::base::sort;

pub const NAME: &str = "rocshmem";
const TEXT: &str = include_str!("../../rules/rocshmem.toml");

pub fn file() -> RulesFile {
    let name: Rc<Path> = Path::new(NAME).into();
    let (mut backend, mut rules) =
        (Detection { is_built_in: true, ..Detection::default() }, Vec::new());
    let mut lines = (1..).zip(TEXT.lines());
    while let Some((line, text)) = lines.next() {
        let origin = || Origin { file: name.clone(), line };
        if text == "[[rule]]" {
            let (conditions, actions) = (Vec::new(), Actions::default());
            rules.push(Rule { origin: origin(), conditions, actions, is_built_in: true });
        }
        let Some((key, value)) = text.split_once(' ').filter(|_| !text.starts_with('#')) else {
            continue;
        };
        let mut strings: Vec<_> = quoted(value).collect();
        if value.ends_with('[') {
            strings.extend(
                lines.by_ref().map_while(|(_, text)| (text != "]").then(|| quoted(text))).flatten(),
            );
        }
        match (key, rules.last_mut()) {
            ("env", None) => backend.variables = strings,
            ("probe", None) => backend.probes = strings,
            ("compiled", None) => {
                let before_each = value.split('"').step_by(2);
                let names = before_each.map(|text| text.trim_matches([' ', '=', '{', ',']).into());
                backend.compiled = names.zip(strings).collect();
                sort::by(&mut backend.compiled, Ord::cmp);
            }
            ("test", Some(rule)) => rule.conditions.push(Condition::Globs(Fact::Test, strings)),
            ("backend", Some(rule)) => {
                rule.conditions.push(Condition::Globs(Fact::Backend, strings))
            }
            ("skip", Some(rule)) => rule.actions.skip = strings.pop(),
            ("fail_on_output", Some(rule)) => {
                let patterns = strings.into_iter().map(|source| Pattern::new(source, origin()));
                rule.actions.fail_on_output = patterns.collect();
            }
            _ => unreachable!("the built-in rules have no other keys"),
        }
    }
    RulesFile { includes: Vec::new(), backend: Some(backend), rules }
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('"').skip(1).step_by(2).map(String::from)
}
