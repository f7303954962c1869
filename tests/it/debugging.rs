//! `--rank-logs` and `--crash-stacks`.
