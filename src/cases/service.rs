//! The answer to each of pytest's requests.

use std::os::unix::ffi::OsStrExt;

use xxhash_rust::xxh64::xxh64;

use super::launch::Host;
use super::messages::{Bytes, CaseId, Decision, Planned, Reply, Request, Session, Spec};
use super::pool::Pool;
use super::runner::{Job, Runner};
use super::transcript::Echo;
use crate::base::channel::Channel;
use crate::base::env::name_and_value;
use crate::base::error::Result;
use crate::base::sys;
use crate::plan::{Facts, Plan, Site, Test};
use crate::process::Signals;
use crate::run::Case;
use crate::verdict::Outcome;

pub struct Service<'a> {
    session: Session,
    site: &'a Site,
    runner: Runner<'a>,
}

impl<'a> Service<'a> {
    pub fn new(session: Session, site: &'a Site, signals: &'a Signals) -> Self {
        let host = Host { machine: &site.machine, signals };
        let runner =
            Runner { host, pool: Pool::default(), environment: 0, rank_setup: String::new() };
        Self { session, site, runner }
    }

    pub fn answer(&mut self, request: Request, pytest: &Channel<Request, Reply>) -> Result<()> {
        let reply = match request {
            Request::Environment { variables, data } => {
                self.runner.environment = adopt_variables(&variables);
                self.runner.rank_setup = data;
                return Ok(());
            }
            Request::Plan(specs) => Reply::Planned(self.plan_all(&specs)?),
            Request::Run { case, test, data } => {
                let echo = |stream, bytes: &[u8]| {
                    pytest.send(&Reply::Output {
                        case,
                        stream,
                        text: String::from_utf8_lossy(bytes).into(),
                    });
                };
                let decision = self.run(case, &test, &data, self.session.echo.then_some(&echo))?;
                Reply::Decided {
                    decision: decision.into(),
                    leftovers: self.runner.pool.leftovers(),
                }
            }
            Request::Skip { test, reason } => {
                let test = self.test(&test)?;
                self.begin(&test).conclude(Outcome::skipped(&test, reason), None);
                Reply::Done(self.runner.pool.leftovers())
            }
            Request::Release { next } => {
                let next = next.map(|spec| self.test(&spec)).transpose()?;
                let kind_of =
                    |test| with_plan(test, self.site, |_, plan| self.runner.kind(test, &plan));
                let kind = next.as_ref().map(kind_of).transpose()?;
                self.runner.pool.release_gpus(kind.as_ref());
                Reply::Done(self.runner.pool.leftovers())
            }
            Request::Close { cut_short } => {
                match cut_short {
                    true => self.runner.pool.close_all_in_a_hurry(),
                    false => self.runner.pool.close_all(),
                }
                Reply::Done(self.runner.pool.leftovers())
            }
        };
        pytest.send(&reply);
        Ok(())
    }

    fn plan_all(&self, specs: &[Spec]) -> Result<Vec<Planned>> {
        let options = self.session.options()?;
        // Bad rules and options are an error even if there is no test.
        self.site.rules(&options, &Default::default())?;
        self.session.start_timeout()?;
        let mut remarkable = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let planned =
                with_plan(&self.session.test(spec, &options)?, self.site, |_, plan| Planned {
                    index,
                    skip: plan.reason_to_skip().map(String::from),
                    gpus_needed: plan.fit.needed,
                    xfail: plan.xfail.map(String::from),
                })?;
            remarkable.extend(Some(planned).filter(|it| it.skip.is_some() || it.xfail.is_some()));
        }
        Ok(remarkable)
    }

    fn run(&mut self, id: CaseId, spec: &Spec, data: &str, echo: Option<Echo>) -> Result<Decision> {
        let test = &self.test(spec)?;
        let (start_timeout, ignore_xfail) =
            (self.session.start_timeout()?, self.session.ignore_xfail);
        let mut case = self.begin(test);
        let ran = with_plan(test, self.site, |facts, mut plan| {
            case.note_backend(facts.backend());
            if let Some(reason) = plan.reason_to_skip() {
                return Err(Outcome::skipped(test, reason));
            }
            plan.xfail.take_if(|_| ignore_xfail);
            let job =
                Job { id, test, plan: &plan, data, is_fresh: spec.fresh, start_timeout, echo };
            self.runner.attempt_until_settled(&job, &mut case)
        });
        let ran = ran.unwrap_or_else(|cause| Err(Outcome::error(cause)));
        Ok(self.runner.conclude(id, case, ran))
    }

    fn test(&self, spec: &Spec) -> Result<Test> {
        self.session.test(spec, &self.session.options()?)
    }

    fn begin(&mut self, test: &Test) -> Case {
        self.runner.pool.release_files(&test.name());
        Case::begin_among_others(test)
    }
}

fn with_plan<T>(test: &Test, site: &Site, work: impl FnOnce(&Facts, Plan) -> T) -> Result<T> {
    let rules = site.rules(&test.options, &test.env)?;
    let facts = Facts::gather_for_case(test, &rules, site)?;
    Ok(work(&facts, Plan::decide(&facts)?))
}

/// Makes these `NAME=value` words our whole environment, and gives their hash.
fn adopt_variables(words: &[Bytes]) -> u64 {
    std::env::vars_os().for_each(|(name, _)| sys::remove_variable(&name));
    let mut hash = 0_u64;
    for word in words.iter().map(|word| word.0.as_bytes()) {
        if let Some((name, value)) = name_and_value(word) {
            sys::set_variable(name, value);
        }
        // A sum, since their order does not matter.
        hash = hash.wrapping_add(xxh64(word, 0));
    }
    hash
}
