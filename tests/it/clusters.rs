//! Ranks on simulated hosts.
