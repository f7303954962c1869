//! What can be known about a test. Each fact is gathered when first asked for.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use super::{Site, Test};
use crate::base::env::Env;
use crate::base::error::Result;
use crate::lease;
use crate::machine::Gpus;
use crate::probe::build::{self, Build};
use crate::rules::condition::{Fact, FactSource};
use crate::rules::{Rules, backend};

pub struct Facts<'a> {
    pub test: &'a Test,
    pub rules: &'a Rules,
    site: &'a Site,
    backend: OnceCell<String>,
    build: OnceCell<Option<Rc<Build>>>,
    gpus: OnceCell<Rc<Gpus>>,
}

impl<'a> Facts<'a> {
    pub fn gather(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Result<Self> {
        Ok(Self {
            test,
            rules,
            site,
            backend: OnceCell::new(),
            build: OnceCell::new(),
            gpus: OnceCell::new(),
        })
    }

    pub fn backend(&self) -> &str {
        let detection = &self.rules.backend;
        self.backend.get_or_init(|| match &self.test.options.backend {
            Some(given) => detection.named_by(given).unwrap_or_else(|| given.to_lowercase()),
            None => detection.detect(
                &self.test.command.env,
                || self.test.is_rocshmems(),
                || self.build(),
            ),
        })
    }

    fn build(&self) -> Option<&Build> {
        let (command, detection) = (&self.test.command, &self.rules.backend);
        let ask = || {
            let file = build::find(command, &detection.probes)?;
            let rows: Vec<_> = detection.compiled.iter().map(|(_, row)| &**row).collect();
            self.site.probes.build(file, command, &rows)
        };
        self.build.get_or_init(ask).as_deref()
    }

    /// The GPUs as the command line leaves them to the ranks.
    pub fn gpus(&self) -> &Rc<Gpus> {
        self.gpus.get_or_init(|| self.gpus_under(&self.test.command.env))
    }

    pub fn gpus_under(&self, env: &Env) -> Rc<Gpus> {
        self.site.machine.gpus(env, self.test.options.vendor)
    }

    /// Whether an outer rankshim has already turned CTest's assignment of GPUs into a mask.
    pub fn assignment_is_taken(&self) -> bool {
        lease::assignment_is_taken(&self.test.env, &self.site.machine)
    }
}

impl FactSource for Facts<'_> {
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
            Fact::Arch => self.gpus().arch()?.into(),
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
