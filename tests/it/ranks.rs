//! Verdicts from ranks, and watchers that go unnoticed.
