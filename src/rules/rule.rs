//! A rule, and a file of them.

use super::backend::Detection;
use super::condition::Condition;
use super::origin::Origin;
use super::pattern::Pattern;
use crate::cli::options::Settings;

pub struct Rule {
    pub origin: Origin,
    pub conditions: Vec<Condition>,
    pub actions: Actions,
    pub is_built_in: bool,
}

#[derive(Default)]
pub struct Actions {
    pub skip: Option<String>,
    pub xfail: Option<String>,
    pub settings: Settings,
    pub set_env: Vec<(String, String)>,
    pub fail_on_output: Vec<Pattern>,
    pub skip_on_output: Vec<Pattern>,
    pub require_output: Vec<Pattern>,
}

/// One file, before its includes are followed.
#[derive(Default)]
pub struct RulesFile {
    pub(super) includes: Vec<(String, Origin)>,
    pub(super) backend: Option<Detection>,
    pub(super) rules: Vec<Rule>,
}
