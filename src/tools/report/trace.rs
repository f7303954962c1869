//! The report as Chrome trace JSON, with a row for each GPU.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, Write};
use std::time::SystemTime;

use serde::Serialize;

use super::json;
use super::summary::Summary;
use crate::record::Verdict;

/// Slices on one row must not overlap, so tests that shared a GPU get further rows, its lanes. A
/// row's number is its GPU's plus the stride for each lane above it. Tests without a GPU come last.
const NO_GPU: usize = 9_999;
const LANE_STRIDE: usize = NO_GPU + 1;
const PID: u8 = 1;

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Event<'a> {
    #[serde(rename = "X")]
    Slice { pid: u8, tid: usize, ts: u64, dur: u64, name: &'a str, cat: Verdict, args: Details<'a> },
    #[serde(rename = "M")]
    Label {
        pid: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        tid: Option<usize>,
        name: &'static str,
        args: Label,
    },
}

#[derive(Serialize)]
struct Details<'a> {
    verdict: Verdict,
    log: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Label {
    Name(String),
    SortIndex(usize),
}

/// One GPU's lanes.
#[derive(Default)]
struct Lanes {
    count: usize,
    free: BinaryHeap<Reverse<usize>>,
    /// When each is free again, and its number.
    busy: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Lanes {
    /// The topmost lane that is free at `start`. Calls must come in the order of their starts.
    fn book(&mut self, start: u64, end: u64) -> usize {
        while let Some(&Reverse((free_at, lane))) = self.busy.peek()
            && free_at <= start
        {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.count, |Reverse(lane)| lane);
        self.count = self.count.max(lane + 1);
        self.busy.push(Reverse((end, lane)));
        lane
    }
}

pub fn write(report: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let origin = report.span.as_ref().map_or(SystemTime::UNIX_EPOCH, |span| span.from.0);
    let mut ran: Vec<_> = report.tests.iter().filter(|test| test.record.attempts > 0).collect();
    ran.sort_by_cached_key(|test| test.record.started);
    // An idle GPU has an empty row.
    let highest = ran.iter().flat_map(|test| &test.record.gpus).filter(|gpu| **gpu < NO_GPU).max();
    let numbers = 0..highest.map_or(0, |gpu| gpu + 1);
    let mut gpus: BTreeMap<_, _> = numbers.map(|gpu| (gpu, Lanes::default())).collect();
    let mut events = Vec::new();
    for test in ran {
        let record = &test.record;
        let Some(Ok(offset)) = record.started.map(|start| start.0.duration_since(origin)) else {
            continue;
        };
        let (start, length) = (offset.as_micros() as u64, record.duration().as_micros() as u64);
        for gpu in if record.gpus.is_empty() { &[NO_GPU][..] } else { &record.gpus } {
            let gpu = NO_GPU.min(*gpu);
            let lane = gpus.entry(gpu).or_default().book(start, start.saturating_add(length));
            events.push(Event::Slice {
                pid: PID,
                tid: gpu + lane * LANE_STRIDE,
                ts: start,
                dur: length,
                name: &test.title,
                cat: record.verdict,
                args: Details { verdict: record.verdict, log: record.log.as_deref() },
            });
        }
    }
    let label = |tid, name, args| Event::Label { pid: PID, tid, name, args };
    let rows =
        gpus.iter().flat_map(|(gpu, lanes)| (0..lanes.count.max(1)).map(move |lane| (*gpu, lane)));
    for (order, (gpu, lane)) in rows.enumerate() {
        let device = if gpu == NO_GPU { "no GPU".into() } else { format!("GPU {gpu}") };
        let name = if lane == 0 { device } else { format!("{device} ({})", lane + 1) };
        let row = Some(gpu + lane * LANE_STRIDE);
        events.push(label(row, "thread_name", Label::Name(name)));
        events.push(label(row, "thread_sort_index", Label::SortIndex(order)));
    }
    events.push(label(None, "process_name", Label::Name(report.when())));
    write!(out, r#"{{"traceEvents":"#)?;
    json::write_list(events, out)?;
    writeln!(out, "}}")
}
