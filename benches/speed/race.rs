//! Timing commands against each other.

use std::process::{Command, Stdio};
use std::time::Instant;

pub struct Runner {
    pub command: Command,
    pub expected_code: i32,
}

/// Runs the commands in turn, `rounds` times over, and gives each one's median in milliseconds.
/// `reset` is called, untimed, before every run.
pub fn race<const N: usize>(rounds: usize, runners: [Runner; N], reset: impl Fn()) -> [f64; N] {
    sorted_times(rounds, runners, reset).map(|times| times[times.len() / 2])
}

/// As `race`, but gives the 10th percentile. For commands so short that whatever else the machine
/// does would move their medians.
pub fn sprint<const N: usize>(rounds: usize, runners: [Runner; N]) -> [f64; N] {
    sorted_times(rounds, runners, || ()).map(|times| times[times.len() / 10])
}

fn sorted_times<const N: usize>(
    rounds: usize,
    mut runners: [Runner; N],
    reset: impl Fn(),
) -> [Vec<f64>; N] {
    let mut times = [(); N].map(|()| Vec::new());
    let mut order: Vec<_> = (0..N).collect();
    let mut random = fastrand::Rng::with_seed(1);
    // Round 0 only warms the caches, which a race of one long round does not need.
    for round in usize::from(rounds == 1)..=rounds {
        random.shuffle(&mut order);
        for &index in &order {
            reset();
            let Runner { command, expected_code } = &mut runners[index];
            let started = Instant::now();
            let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
            times[index].extend((round > 0).then(|| started.elapsed().as_secs_f64() * 1e3));
            assert_eq!(status.code(), Some(*expected_code), "{command:?}");
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    times
}
