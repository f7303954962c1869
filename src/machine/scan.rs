//! What a look for one vendor's devices finds.

use super::device::{Denied, Device};
use super::sysroot::ToolAnswer;

#[derive(Default)]
pub(super) struct Scan {
    pub(super) devices: Vec<Device>,
    pub(super) denied: Vec<Denied>,
    /// Only a tool could tell the count, and it failed.
    pub(super) uncertain: bool,
    /// The devices are emulated, each process having its own.
    pub(super) simulated: bool,
}

impl Scan {
    /// One device for each line of a tool's answer that `is_device`.
    pub(super) fn counted_by_tool(
        answer: ToolAnswer,
        vendor: &str,
        is_device: fn(&str) -> bool,
    ) -> Self {
        let uncertain = matches!(answer, ToolAnswer::Failed);
        let count = answer.text().map_or(0, |text| text.lines().filter(|l| is_device(l)).count());
        let device = |card| Device { card, tiles: 1, ..Device::named(format!("{vendor}{card}")) };
        Self { devices: (0..count).map(device).collect(), uncertain, ..Self::default() }
    }

    pub(super) fn add(&mut self, device: Device, access: Result<(), String>) {
        match access {
            Ok(()) => self.devices.push(device),
            Err(why) => self.denied.push(Denied { id: device.id, why }),
        }
    }
}
