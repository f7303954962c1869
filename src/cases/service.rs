//! The answer to each of pytest's requests.

use std::os::unix::ffi::OsStrExt;

use xxhash_rust::xxh64::xxh64;

use super::launch::Host;
use super::messages::{Bytes, Decision, Errand, Planned, Reply, Request, Session, Spec};
use super::runner::{Job, Runner, Tried};
use super::transcript::Echo;
use crate::base::channel::Channel;
use crate::base::env;
use crate::base::error::Result;
use crate::cli::options::Options;
use crate::plan::{Facts, OutputRules, Plan, Site, Test};
use crate::run::Case;
use crate::verdict::Outcome;

pub struct Service<'a> {
    session: Session,
    site: &'a Site,
    runner: Runner<'a>,
}

impl<'a> Service<'a> {
    pub fn new(session: Session, site: &'a Site, host: Host<'a>) -> Self {
        let (pool, environment, rank_setup) = Default::default();
        let runner = Runner { host, pool, environment, rank_setup };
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
            Request::Collect(errand) => {
                let decision = self.collect(&errand)?.into();
                Reply::Decided { decision, leftovers: self.runner.pool.leftovers(), is_last: true }
            }
            Request::Run(errands) => return self.run_all(&errands, pytest),
            Request::Skip { test, reason } => {
                let test = self.test(&test)?;
                self.begin(&test).conclude(Outcome::skipped(&test, reason), None);
                Reply::Done(self.runner.pool.leftovers())
            }
            Request::CollectionFailed { test, reason } => {
                self.begin(&self.test(&test)?).conclude(Outcome::error(reason), None);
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

    fn run_all(&mut self, errands: &[Errand], pytest: &Channel<Request, Reply>) -> Result<()> {
        let options = self.session.options()?;
        for (number, errand) in (1..).zip(errands) {
            let echo = |stream, bytes: &[u8]| {
                let text = String::from_utf8_lossy(bytes).into();
                pytest.send(&Reply::Output { case: errand.case, stream, text });
            };
            let decision = self.run(errand, &options, self.session.echo.then_some(&echo))?;
            let leftovers = self.runner.pool.leftovers();
            let is_last = number == errands.len()
                || decision.verdict.is_failure()
                || decision.evidence.exit.is_some()
                || decision.evidence.stop.is_some()
                || !leftovers.troubles.is_empty();
            pytest.send(&Reply::Decided { decision: decision.into(), leftovers, is_last });
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn run(&mut self, errand: &Errand, options: &Options, echo: Option<Echo>) -> Result<Decision> {
        let test = &self.session.test(&errand.test, options)?;
        let mut case = self.begin(test);
        let ran = with_plan(test, self.site, |facts, mut plan| {
            case.note_backend(facts.backend());
            if let Some(reason) = plan.reason_to_skip() {
                return Err(Outcome::skipped(test, reason));
            }
            plan.xfail.take_if(|_| self.session.ignore_xfail);
            self.attempt(errand, test, &plan, &mut case, echo)
        });
        let ran = ran.unwrap_or_else(|cause| Err(Outcome::error(cause)));
        Ok(self.runner.conclude(errand.case, case, ran))
    }

    /// Rules may place the ranks, so that tests can use them too, but have no say in the result.
    fn collect(&mut self, errand: &Errand) -> Result<Decision> {
        let test = &self.test(&errand.test)?;
        with_plan(test, self.site, |_, mut plan| {
            (plan.xfail, plan.output, plan.settings.retries) = (None, OutputRules::default(), None);
            let mut case = self.begin(test);
            let ran = self.attempt(errand, test, &plan, &mut case, None);
            self.runner.conclude_collection(errand.case, case, ran)
        })
    }

    fn attempt(
        &mut self,
        Errand { case: id, test: spec, data }: &Errand,
        test: &Test,
        plan: &Plan,
        case: &mut Case,
        echo: Option<Echo>,
    ) -> std::result::Result<Tried<'a>, Outcome> {
        let start_timeout = self.session.start_timeout().map_err(Outcome::error)?;
        let (starter, is_fresh) = (self.session.starter(spec), spec.fresh);
        let job = Job { id: *id, test, plan, data, starter, is_fresh, start_timeout, echo };
        self.runner.attempt_until_settled(&job, case)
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
    let words = words.iter().map(|word| word.0.as_bytes());
    env::replace_own(words.clone());
    // A sum, since their order does not matter.
    words.fold(0, |hash, word| hash.wrapping_add(xxh64(word, 0)))
}
