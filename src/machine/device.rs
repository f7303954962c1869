//! One accelerator, usable or not.

#[derive(Clone, Default)]
pub struct Device {
    /// Names the hardware the same way for every user and container of the machine.
    pub id: String,
    /// The ids of the other devices that it covers, as a card covers its tiles.
    pub(super) covers: Vec<String>,
    pub uuid: Option<String>,
    pub(super) arch: Option<String>,
    /// What tells kinds apart.
    pub(super) model: (u64, u64),
    /// The card or node that it is or belongs to, and how many tiles that has.
    pub(super) card: usize,
    pub(super) tiles: usize,
}

impl Device {
    pub(super) fn named(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

/// A device that is present but cannot be used.
pub struct Denied {
    pub id: String,
    pub why: String,
}
