//! The makers of accelerators that we know.

use std::str::FromStr;

/// In the order that settles a tie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Tpu,
    Ipu,
}

impl Vendor {
    pub const ALL: [Self; 5] = [Self::Nvidia, Self::Amd, Self::Intel, Self::Tpu, Self::Ipu];
    pub const EXPECTED: &str = "nvidia, amd, intel, tpu or ipu";

    pub fn name(self) -> &'static str {
        ["nvidia", "amd", "intel", "tpu", "ipu"][self as usize]
    }
}

impl FromStr for Vendor {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        Self::ALL.into_iter().find(|vendor| vendor.name().eq_ignore_ascii_case(name)).ok_or(())
    }
}
