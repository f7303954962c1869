//! The report as Chrome trace JSON, with a row for each GPU.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::SystemTime;

use serde_json::json;

use super::Report;
use crate::base::console;

/// Slices on one row must not overlap, so tests that shared a GPU get further rows. A row's number
/// is its GPU's plus this much for each row above it, and tests without a GPU come last.
const NO_GPU: usize = 9_999;
const LANE_STRIDE: usize = NO_GPU + 1;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let origin = report.span.as_ref().map_or(SystemTime::UNIX_EPOCH, |span| span.from.0);
    let mut ran: Vec<_> = report.tests.iter().filter(|record| record.attempts > 0).collect();
    ran.sort_by_key(|record| record.started);
    // For each GPU, when each of its rows is free again. An idle GPU has an empty row.
    let highest = ran.iter().flat_map(|record| &record.gpus).filter(|gpu| **gpu < NO_GPU).max();
    let mut lanes: BTreeMap<usize, Vec<u64>> =
        (0..highest.map_or(0, |gpu| gpu + 1)).map(|gpu| (gpu, vec![0])).collect();
    let mut events = Vec::new();
    for record in ran {
        let Some(since_origin) =
            record.started.and_then(|start| start.0.duration_since(origin).ok())
        else {
            continue;
        };
        let (start, length) =
            (since_origin.as_micros() as u64, record.duration().as_micros() as u64);
        for gpu in if record.gpus.is_empty() { &[NO_GPU][..] } else { &record.gpus } {
            let gpu = NO_GPU.min(*gpu);
            let free_at = lanes.entry(gpu).or_default();
            let lane = free_at.iter().position(|free| *free <= start).unwrap_or(free_at.len());
            free_at.resize(free_at.len().max(lane + 1), 0);
            free_at[lane] = start.saturating_add(length);
            events.push(json!({
                "ph": "X", "pid": 1, "tid": gpu + lane * LANE_STRIDE, "ts": start, "dur": length,
                "name": record.title(), "cat": record.verdict, "args": { "verdict": record.verdict, "log": record.log },
            }));
        }
    }
    let rows = lanes.iter().flat_map(|(gpu, lanes)| (0..lanes.len()).map(move |lane| (*gpu, lane)));
    for (order, (gpu, lane)) in rows.enumerate() {
        let device = if gpu == NO_GPU { "no GPU".into() } else { format!("GPU {gpu}") };
        let name = if lane == 0 { device } else { format!("{device} ({})", lane + 1) };
        for (kind, args) in [
            ("thread_name", json!({ "name": name })),
            ("thread_sort_index", json!({ "sort_index": order })),
        ] {
            events.push(json!({ "ph": "M", "pid": 1, "tid": gpu + lane * LANE_STRIDE, "name": kind, "args": args }));
        }
    }
    events.push(
        json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": report.when() } }),
    );
    console::json_line(out, &BTreeMap::from([("traceEvents", events)]))
}
