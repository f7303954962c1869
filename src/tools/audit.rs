//! `--check-rules`: rules that are broken or dead, and CTest tests that would misread rankshim.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use super::list::{self, Listed};
use crate::base::env::Env;
use crate::base::error::Result;
use crate::base::exit::Exit;
use crate::base::{console, text};
use crate::cli::options::Options;
use crate::cli::{Format, Invocation};
use crate::command::Launcher;
use crate::machine::Vendor;
use crate::plan::rocshmem::ranks_in_name;
use crate::plan::{Need, Site, Test, ctest};
use crate::rules::condition::{Condition, Fact, all_hold};
use crate::rules::{Origin, Rule, Rules, glob};

#[derive(Default, Serialize)]
struct Audit {
    /// How many names the rules were held against.
    tests: Option<usize>,
    rules: Vec<RuleAudit>,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct RuleAudit {
    #[serde(flatten)]
    origin: Origin,
    reason: Option<String>,
    /// The tests that it would take on some machine and backend.
    tests: Option<usize>,
    /// Its globs and regexes that match nothing.
    dead: Vec<String>,
}

#[derive(Serialize)]
struct Problem {
    test: String,
    problem: String,
}

pub fn check(call: &Invocation, options: &Options, site: &Site) -> Result<Exit> {
    let mut audit = Audit::default();
    let (mut names, mut rule_sets) = (Vec::new(), Vec::new());
    let mut is_rocshmems_suite = false;
    for listed in call.tests.as_deref().map(list::read).transpose()?.unwrap_or_default() {
        let Some(test) = listed.wrapped(call)? else {
            // Names without a command share all else, so only the first needs a closer look.
            let has_more_than_a_name = listed.has_command() || names.is_empty();
            names.push(listed.name.clone());
            is_rocshmems_suite = is_rocshmems_suite
                || ranks_in_name(&listed.name).is_some()
                || (has_more_than_a_name
                    && listed.into_unwrapped(call, options).is_ok_and(|test| test.is_rocshmems()));
            continue;
        };
        is_rocshmems_suite = is_rocshmems_suite || test.is_rocshmems();
        let rules = site.rules(&test.options, &test.env)?;
        let problems = ctest_problems(&listed, &test, &rules)?.into_iter();
        audit
            .problems
            .extend(problems.map(|problem| Problem { test: listed.name.clone(), problem }));
        names.push(test.name().into_owned());
        if !rule_sets.iter().any(|known| std::rc::Rc::ptr_eq(known, &rules)) {
            rule_sets.push(rules);
        }
    }
    // Unless told which rules to check, check those that the tests use.
    if options.rules.is_some() || rule_sets.is_empty() {
        rule_sets = vec![site.rules(options, &Env::default())?];
    }
    let names = call.tests.as_ref().map(|_| &names[..]);
    audit.tests = names.map(<[_]>::len);
    let mut seen = BTreeSet::new();
    for rules in &rule_sets {
        let known = Known { names, backends: &rules.backend.compiled };
        // Another project's tests are not expected to match rocSHMEM's rules.
        let has_built_in = is_rocshmems_suite || names.is_none();
        for rule in rules.rules.iter().filter(|rule| has_built_in || !rule.is_built_in) {
            if rule_sets.len() == 1 || seen.insert(rule.origin.to_string()) {
                audit.rules.push(RuleAudit::of(rule, &known)?);
            }
        }
    }
    console::output(|out| match call.format {
        Format::Json => console::json_line(out, &audit),
        _ => audit.write(out),
    })?;
    Ok(Exit::success_if(audit.findings() == 0))
}

/// What there is for a glob to match.
struct Known<'a> {
    names: Option<&'a [String]>,
    backends: &'a [(String, String)],
}

impl Known<'_> {
    fn can_match(&self, fact: &Fact, pattern: &str) -> bool {
        let matches = |text: &str| glob::matches(pattern, text);
        match fact {
            Fact::Test => self.names.is_none_or(|names| names.iter().any(|name| matches(name))),
            Fact::Backend => {
                self.backends.is_empty() || self.backends.iter().any(|(name, _)| matches(name))
            }
            Fact::Launcher => Launcher::ALL.into_iter().map(Into::into).any(matches),
            Fact::Vendor => Vendor::ALL.into_iter().map(Vendor::name).chain(["none"]).any(matches),
            _ => true,
        }
    }
}

impl RuleAudit {
    fn of(rule: &Rule, known: &Known) -> Result<Self> {
        let (actions, names) = (&rule.actions, known.names);
        for pattern in [&actions.fail_on_output, &actions.skip_on_output, &actions.require_output]
            .into_iter()
            .flatten()
        {
            pattern.matcher()?;
        }
        let mut dead = Vec::new();
        find_dead(&rule.conditions, known, &mut dead)?;
        let mut taken = 0;
        for name in names.unwrap_or_default() {
            taken += usize::from(all_hold(&rule.conditions, name, None)? != Some(false));
        }
        let reason = actions.skip.clone().or_else(|| actions.xfail.clone());
        Ok(Self { origin: rule.origin.clone(), reason, tests: names.map(|_| taken), dead })
    }
}

fn find_dead(conditions: &[Condition], known: &Known, dead: &mut Vec<String>) -> Result<()> {
    for condition in conditions {
        match condition {
            Condition::Globs(fact, globs) => {
                dead.extend(globs.iter().filter(|one| !known.can_match(fact, one)).cloned());
            }
            Condition::NameRegexes(patterns) => {
                for pattern in patterns {
                    let matcher = pattern.matcher()?;
                    if known.names.is_some_and(|names| {
                        !names.iter().any(|name| matcher.is_match(name.as_bytes()))
                    }) {
                        dead.push(pattern.source.clone());
                    }
                }
            }
            Condition::Unless(inner) => find_dead(inner, known, dead)?,
            Condition::Numbers(..) => {}
        }
    }
    Ok(())
}

fn ctest_problems(listed: &Listed, test: &Test, rules: &Rules) -> Result<Vec<String>> {
    let skip_code = test.options.skip_code;
    let mut problems = Vec::new();
    if listed.property("SKIP_RETURN_CODE").and_then(Value::as_u64) != Some(skip_code.into()) {
        problems.push(format!(
            "lacks SKIP_RETURN_CODE {skip_code}, so CTest takes a skip for a failure"
        ));
    }
    for (property, rule_key) in
        [("WILL_FAIL", "xfail"), ("PASS_REGULAR_EXPRESSION", "require_output")]
    {
        if listed.property(property).is_some_and(|value| *value != Value::Bool(false)) {
            problems.push(format!(
                "has {property}, so CTest can take an error or a timeout for a pass; use {rule_key}"
            ));
        }
    }
    let gets_gpus = listed.resource_types().any(|name| ctest::is_gpu_resource(name, &test.env));
    if gets_gpus && !may_have_need(test, rules)? {
        problems.push(format!("has GPUs in RESOURCE_GROUPS, but {}", ctest::NO_NEED_ADVICE));
    }
    Ok(problems)
}

/// Whether the test has a need for GPUs on some machine and backend.
fn may_have_need(test: &Test, rules: &Rules) -> Result<bool> {
    let options = &test.options;
    if options.from_flags.or(options.from_variables).need.is_some() || Need::is_guessed(test) {
        return Ok(true);
    }
    for rule in rules.rules.iter().filter(|rule| rule.actions.settings.need.is_some()) {
        if all_hold(&rule.conditions, &test.name(), None)? != Some(false) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Audit {
    fn findings(&self) -> usize {
        let of_rule = |rule: &RuleAudit| rule.dead.len() + usize::from(rule.tests == Some(0));
        self.rules.iter().map(of_rule).sum::<usize>() + self.problems.len()
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for RuleAudit { origin, reason, tests, dead } in &self.rules {
            let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            match tests {
                Some(0) => writeln!(out, "{origin}: this rule matches no test{reason}")?,
                Some(tests) => {
                    writeln!(out, "{origin}: takes {}{reason}", text::count(*tests, "test"))?
                }
                None => {}
            }
            for pattern in dead {
                writeln!(out, "{origin}: `{pattern}` matches nothing")?;
            }
        }
        for Problem { test, problem } in &self.problems {
            writeln!(out, "{test}: {problem}")?;
        }
        let against = self
            .tests
            .map(|tests| format!(" against {}", text::count(tests, "test")))
            .unwrap_or_default();
        let (rules, findings) =
            (text::count(self.rules.len(), "rule"), text::count(self.findings(), "finding"));
        writeln!(out, "checked {rules}{against}: {findings}")
    }
}
