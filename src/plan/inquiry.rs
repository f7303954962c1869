//! Answering what rules ask about a test. Each fact is looked up when first asked for.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use super::ctest::Assignment;
use super::{Site, Test};
use crate::machine::Gpus;
use crate::probe::build::{self, Build};
use crate::rules::condition::{Fact, FactSource};
use crate::rules::{Rules, backend};

pub struct Inquiry<'a> {
    pub test: &'a Test,
    rules: &'a Rules,
    site: &'a Site,
    backend: OnceCell<String>,
    build: OnceCell<Option<Rc<Build>>>,
    gpus: OnceCell<Rc<Gpus>>,
    arch: OnceCell<Option<String>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Self {
        Self {
            test,
            rules,
            site,
            backend: OnceCell::new(),
            build: OnceCell::new(),
            gpus: OnceCell::new(),
            arch: OnceCell::new(),
        }
    }

    fn backend(&self) -> &str {
        self.backend.get_or_init(|| self.detect_backend())
    }

    pub fn into_backend(mut self) -> String {
        self.backend.take().unwrap_or_else(|| self.detect_backend())
    }

    fn detect_backend(&self) -> String {
        let detection = &self.rules.backend;
        match &self.test.options.backend {
            Some(given) => detection.named_by(given).unwrap_or_else(|| given.to_lowercase()),
            None => detection.detect(
                &self.test.command.env,
                || self.test.is_rocshmems(),
                || self.build(),
            ),
        }
    }

    fn build(&self) -> Option<&Build> {
        let (command, detection) = (&self.test.command, &self.rules.backend);
        let ask = || {
            let file = match detection.is_built_in {
                true => self.test.rocshmem_probe()?.into(),
                false => build::find(command, &detection.probes)?,
            };
            let rows: Vec<_> = detection.compiled.iter().map(|(_, row)| &**row).collect();
            self.site.probes.build(file, command, &rows)
        };
        self.build.get_or_init(ask).as_deref()
    }

    /// The GPUs as the command line leaves them to the ranks.
    fn gpus(&self) -> &Rc<Gpus> {
        self.gpus.get_or_init(|| {
            self.site.machine.gpus(&self.test.command.env, self.test.options.vendor)
        })
    }

    /// That of the first GPU that CTest assigned, or else of the first.
    fn arch(&self) -> Option<&str> {
        let assigned = || Assignment::read(&self.test.env)?.ids().first()?.parse().ok();
        self.arch.get_or_init(|| self.gpus().arch_at(assigned().unwrap_or(0))).as_deref()
    }

    /// The architecture that a rule was told of, if any asked.
    pub fn arch_told(&self) -> Option<&str> {
        self.arch.get()?.as_deref()
    }
}

impl FactSource for Inquiry<'_> {
    fn text(&self, fact: &Fact) -> Option<Cow<'_, str>> {
        let command = &self.test.command;
        Some(match fact {
            Fact::Test => self.test.name(),
            Fact::Executable => command.executable_name()?,
            Fact::Launcher => <&str>::from(command.launcher).into(),
            Fact::Variable(name) => command.env.text(name).unwrap_or_default().into(),
            Fact::Backend => Some(self.backend())
                .filter(|b| ![backend::UNKNOWN, backend::SEVERAL].contains(b))?
                .into(),
            Fact::BuildRow(key) => self.build()?.row(key)?.into(),
            Fact::Vendor => self.gpus().vendor_name()?.into(),
            Fact::Arch => self.arch()?.into(),
            _ => return None,
        })
    }

    fn number(&self, fact: &Fact) -> Option<u64> {
        match fact {
            Fact::Ranks => self.test.ranks().map(|ranks| ranks as u64),
            Fact::Gpus => self.gpus().count().map(|count| count as u64),
            Fact::GpuMemoryMib => self.gpus().memory_mib(),
            Fact::ShmMib => Some(self.site.machine.shm().size_mib),
            _ => None,
        }
    }
}
