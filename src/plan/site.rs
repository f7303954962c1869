//! The machine, probes and rules files that the tests of one call have in common.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::base::env::Env;
use crate::base::error::Result;
use crate::cli::options::Options;
use crate::machine::Machine;
use crate::probe::build::Probes;
use crate::rules::Rules;

/// What the tests of one call share, so that a suite pays for each thing once.
pub struct Site {
    pub machine: Machine,
    pub(super) probes: Probes,
    rules: RefCell<BTreeMap<Option<PathBuf>, Rc<Rules>>>,
}

impl Site {
    pub fn new(env: &Env) -> Self {
        Self { machine: Machine::new(env), probes: Probes::default(), rules: RefCell::default() }
    }

    pub fn rules(&self, options: &Options, env: &Env) -> Result<Rc<Rules>> {
        let path = options.rules.as_ref().map(|path| env.path(path));
        if let Some(rules) = self.rules.borrow().get(&path) {
            return Ok(rules.clone());
        }
        let rules = Rc::new(Rules::load(path.as_deref())?);
        self.rules.borrow_mut().insert(path, rules.clone());
        Ok(rules)
    }
}
