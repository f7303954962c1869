//! The TOML format of a rules file. Every mistake is an error with its line.

use std::path::Path;

use toml::de::DeTable;

use super::backend::Detection;
use super::condition::{Condition, Fact};
use super::entry::{Entry, Source};
use super::rule::{Actions, Rule, RulesFile};
use crate::base::error::{Error, Result};
use crate::base::sort;
use crate::cli::options::{SPECS, Target};

const FILE_KEYS: &str = "include backend rule";
const BACKEND_KEYS: &str = "env probe compiled";
const CONDITION_KEYS: &str = "test test_regex executable backend launcher vendor arch env build \
                              ranks gpus gpu_memory_mib shm_mib unless";
const ACTION_KEYS: &str = "skip xfail timeout retries keep_children skip_on_exit ranks_per_gpu \
                           need_gpus set_env fail_on_output skip_on_output require_output \
                           watch_ranks rank_logs crash_stacks";

pub fn parse(text: &str, path: &Path) -> Result<RulesFile> {
    let source = Source::new(text, path);
    let document = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        source.error(at, format_args!("{}{}", error.message(), invisible_space_hint(text, at)))
    })?;
    let mut file = RulesFile::default();
    for entry in source.entries(document.get_ref()) {
        match entry.key() {
            "include" => file.includes = entry.list(|item| Ok((item.string()?, item.origin())))?,
            "backend" => file.backend = Some(entry.detection()?),
            "rule" if entry.value.get_ref().is_array() => file.rules = entry.list(Entry::rule)?,
            "rule" => {
                return Err(entry.error("each rule begins with `[[rule]]`, in double brackets"));
            }
            _ => return Err(entry.unknown_key(&[FILE_KEYS])),
        }
    }
    Ok(file)
}

/// Text pasted from a web page can hold spaces that look ordinary and that TOML rejects.
fn invisible_space_hint(text: &str, at: usize) -> String {
    let line_start = text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    match line.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
        Some(space) => {
            format!("; this line has U+{:04X} where a plain space may be meant", space as u32)
        }
        None => String::new(),
    }
}

impl Entry<'_> {
    fn detection(self) -> Result<Detection> {
        let mut detection = Detection::default();
        for entry in self.table()? {
            match entry.key() {
                "env" => detection.variables = entry.list(Entry::string)?,
                "probe" => detection.probes = entry.list(Entry::string)?,
                "compiled" => {
                    let rows =
                        entry.table()?.map(|row| Ok((row.key().to_lowercase(), row.string()?)));
                    detection.compiled = rows.collect::<Result<_>>()?;
                }
                _ => return Err(entry.unknown_key(&[BACKEND_KEYS])),
            }
        }
        Ok(detection)
    }

    fn rule(self) -> Result<Rule> {
        let (mut conditions, mut actions, mut acts) = (Vec::new(), Actions::default(), false);
        for entry in self.table()? {
            if !entry.add_condition(&mut conditions)? {
                entry.add_action(&mut actions)?;
                acts = true;
            }
        }
        if !acts {
            return Err(
                self.error(format_args!("this rule has no action; give it one of: {ACTION_KEYS}"))
            );
        }
        sort::by_key(&mut conditions, Condition::cost);
        Ok(Rule { origin: self.origin(), conditions, actions, is_built_in: false })
    }

    /// Returns whether the key is a condition's.
    fn add_condition(self, conditions: &mut Vec<Condition>) -> Result<bool> {
        let globs = |fact| Ok::<_, Error>(Condition::Globs(fact, self.any_of(Entry::string)?));
        let caseless = |fact| {
            Ok(Condition::Globs(
                fact,
                self.any_of(|item| Ok(item.string()?.trim().to_lowercase()))?,
            ))
        };
        let comparison = |item: Self| {
            let parsed = item.scalar().and_then(|text| text.parse().ok());
            parsed.ok_or_else(|| item.expected(r#"a number, or a comparison such as ">8""#))
        };
        let numbers = |fact| Ok(Condition::Numbers(fact, self.any_of(comparison)?));
        let condition = match self.key() {
            "test" => globs(Fact::Test),
            "executable" => globs(Fact::Executable),
            "backend" => caseless(Fact::Backend),
            "launcher" => caseless(Fact::Launcher),
            "vendor" => caseless(Fact::Vendor),
            "arch" => caseless(Fact::Arch),
            "ranks" => numbers(Fact::Ranks),
            "gpus" => numbers(Fact::Gpus),
            "gpu_memory_mib" => numbers(Fact::GpuMemoryMib),
            "shm_mib" => numbers(Fact::ShmMib),
            "test_regex" => self.patterns().map(Condition::NameRegexes),
            "unless" => self.unless(),
            key @ ("env" | "build") => {
                let fact = if key == "env" { Fact::Variable } else { Fact::BuildRow };
                for entry in self.filled_table()? {
                    conditions.push(Condition::Globs(
                        fact(entry.key().into()),
                        entry.any_of(Entry::text)?,
                    ));
                }
                return Ok(true);
            }
            _ => return Ok(false),
        };
        conditions.push(condition?);
        Ok(true)
    }

    fn unless(self) -> Result<Condition> {
        let mut conditions = Vec::new();
        for entry in self.filled_table()? {
            if !entry.add_condition(&mut conditions)? {
                return Err(entry.unknown_key(&[CONDITION_KEYS]));
            }
        }
        sort::by_key(&mut conditions, Condition::cost);
        Ok(Condition::Unless(conditions))
    }

    fn add_action(self, actions: &mut Actions) -> Result<()> {
        match self.key() {
            "skip" => actions.skip = Some(self.string()?),
            "xfail" => actions.xfail = Some(self.string()?),
            "fail_on_output" => actions.fail_on_output = self.patterns()?,
            "skip_on_output" => actions.skip_on_output = self.patterns()?,
            "require_output" => actions.require_output = self.patterns()?,
            "keep_children" => actions.settings.keep_children = Some(self.switch()?),
            "watch_ranks" => actions.settings.watch_ranks = Some(self.switch()?),
            "rank_logs" => actions.settings.rank_logs = Some(self.switch()?),
            "crash_stacks" => actions.settings.crash_stacks = Some(self.switch()?),
            "set_env" => {
                for entry in self.filled_table()? {
                    if entry.key().is_empty() || entry.key().contains(['=', '\0']) {
                        return Err(entry
                            .error(format_args!("{:?} is no name for a variable", entry.key())));
                    }
                    actions.set_env.push((entry.key().into(), entry.text()?));
                }
            }
            "need_gpus" | "ranks_per_gpu" if actions.settings.need.is_some() => {
                return Err(self.error("a rule takes `need_gpus` or `ranks_per_gpu`, not both"));
            }
            key => {
                let set = SPECS.iter().find_map(|spec| match spec.target {
                    Target::Setting(rule_key, set) if rule_key == key => Some(set),
                    _ => None,
                });
                let set = set.ok_or_else(|| self.unknown_key(&[CONDITION_KEYS, ACTION_KEYS]))?;
                let value = self.scalar().unwrap_or_default();
                set(&mut actions.settings, (*value).as_ref())
                    .map_err(|what| self.expected(what))?;
            }
        }
        Ok(())
    }
}
