//! Our connections to the ranks of one launch.

mod near;

pub use near::{Output, Rank};
