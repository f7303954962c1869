//! `--expect-gpus`, which is about the machine and so ignores masks on the command line.

use super::Test;
use super::allocation::allocated_gpus;
use crate::base::error::{Counted, Error, MachineFault, Result};
use crate::lease;
use crate::machine::Machine;

pub struct Expectation {
    expected: usize,
    /// Unset if they could not be counted.
    found: Option<usize>,
    counted: Counted,
}

impl Expectation {
    pub fn gather(test: &Test, machine: &Machine) -> Option<Self> {
        let expected = test.options.expect_gpus?;
        let may_span_hosts = test.command.remote || test.rank.is_some();
        if let Some(allocated) = allocated_gpus(&test.env).filter(|_| may_span_hosts) {
            return Some(Self { expected, found: Some(allocated), counted: Counted::InAllocation });
        }
        let gpus = machine.gpus(&test.env, test.options.vendor);
        // A launcher or an outer rankshim hides GPUs to share them out. They are not lost.
        let has_a_share = || test.rank.is_some() || lease::is_inside_one(&test.env, machine);
        let (found, masks) = match gpus.count() {
            Some(visible) if visible < expected && has_a_share() => {
                (Some(gpus.devices.len()), None)
            }
            visible => (visible, gpus.hiding_masks()),
        };
        let counted = if test.command.remote { Counted::HereOnly } else { Counted::Here(masks) };
        Some(Self { expected, found, counted })
    }

    /// Fails if GPUs are missing. Otherwise gives what was left unchecked.
    pub fn check(&self) -> Result<Option<&'static str>> {
        let Self { expected, found, ref counted } = *self;
        if found.is_none_or(|found| found < expected) {
            let counted = counted.clone();
            return Err(Error::Machine(MachineFault::FewerThanExpected {
                expected,
                found,
                counted,
            }));
        }
        let is_partial = matches!(counted, Counted::HereOnly);
        Ok(is_partial.then_some("--expect-gpus was checked on this host only"))
    }
}
