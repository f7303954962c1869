//! `--expect-gpus`, which is about the machine and so ignores masks on the command line.

use super::Test;
use super::allocation::allocated_gpus;
use crate::base::error::{Error, Result};
use crate::base::text::count;
use crate::lease;
use crate::machine::Machine;

pub struct Expectation {
    expected: usize,
    /// Unset if they could not be counted.
    found: Option<usize>,
    counted: Counted,
}

/// Where the GPUs were counted.
enum Counted {
    InAllocation,
    /// With the masks that hid some.
    Here(Option<String>),
    /// Here, though the job may run elsewhere.
    HereOnly,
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
        let found = match (self.found, &self.counted) {
            (Some(found), Counted::HereOnly) if found >= self.expected => {
                return Ok(Some("--expect-gpus was checked on this host only"));
            }
            (Some(found), _) if found >= self.expected => return Ok(None),
            (Some(found), Counted::InAllocation) => {
                format!("found {found} in the Slurm allocation")
            }
            (Some(found), Counted::HereOnly) => format!("found {found} on this host"),
            (Some(found), Counted::Here(Some(masks))) => format!("found {found} under {masks}"),
            (Some(found), Counted::Here(None)) => format!("found {found}"),
            (None, _) => "they could not be counted".into(),
        };
        let expected = count(self.expected, "usable GPU");
        Err(Error::Machine(format!("expected {expected} (--expect-gpus), but {found}")))
    }
}
