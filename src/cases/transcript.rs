//! The output of one case's ranks: into its log, past its output rules, and on to pytest.

use std::collections::BTreeMap;
use std::fmt;

use super::messages::Stream;
use crate::base::text;
use crate::plan::OutputRules;
use crate::record::log::Log;
use crate::verdict::{Findings, Lines};

/// How much of each stream's end goes into pytest's report; the log has it all.
const KEPT: usize = 256 << 10;
const LONGEST_UNLOGGED: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speaker {
    Rank(usize),
    /// The launcher and the watchdog.
    Launcher,
}

impl fmt::Display for Speaker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rank(number) => write!(f, "rank {number}"),
            Self::Launcher => f.write_str("launcher"),
        }
    }
}

pub type Echo<'a> = &'a dyn Fn(Stream, &[u8]);

#[derive(Default)]
struct Heard {
    lines: Lines,
    tail: Vec<u8>,
    /// The start of a line, kept from the log so that another's output does not split it.
    unlogged: Vec<u8>,
}

pub struct Transcript<'a> {
    log: Log,
    rules: &'a OutputRules<'a>,
    echo: Option<Echo<'a>>,
    findings: Findings,
    heard: BTreeMap<(Stream, Speaker), Heard>,
    last_speaker: Option<Speaker>,
}

impl<'a> Transcript<'a> {
    pub fn new(log: Log, rules: &'a OutputRules<'a>, echo: Option<Echo<'a>>) -> Self {
        let (findings, heard) = Default::default();
        Self { log, rules, echo, findings, heard, last_speaker: None }
    }

    pub fn hear(&mut self, speaker: Speaker, stream: Stream, bytes: &[u8]) {
        let Heard { lines, tail, unlogged } = self.heard.entry((stream, speaker)).or_default();
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        let is_too_long = unlogged.len() + bytes.len() - whole > LONGEST_UNLOGGED;
        let (due, rest) = bytes.split_at(if is_too_long { bytes.len() } else { whole });
        let start = if due.is_empty() { Vec::new() } else { std::mem::take(unlogged) };
        unlogged.extend(rest);
        if !self.rules.is_empty() {
            lines.feed(bytes, |lines| self.findings.inspect(lines, self.rules));
        }
        match self.echo.filter(|_| speaker != Speaker::Launcher) {
            Some(echo) => echo(stream, bytes),
            None => tail.extend(bytes),
        }
        if tail.len() > 2 * KEPT {
            tail.drain(..tail.len() - KEPT);
        }
        self.add_to_log(speaker, &start);
        self.add_to_log(speaker, due);
    }

    pub fn into_log(mut self) -> Log {
        for ((_, speaker), heard) in std::mem::take(&mut self.heard) {
            self.add_to_log(speaker, &heard.unlogged);
        }
        self.log
    }

    pub fn add_to_log(&mut self, speaker: Speaker, bytes: &[u8]) {
        if !bytes.is_empty() && self.last_speaker.replace(speaker) != Some(speaker) {
            self.log.write_line(format_args!("# {speaker}"));
        }
        self.log.write(bytes);
    }

    /// Call this once the output has ended.
    pub fn findings(&mut self) -> &Findings {
        for heard in self.heard.values_mut() {
            heard.lines.finish(|line| self.findings.inspect(line, self.rules));
        }
        &self.findings
    }

    /// The end of one stream of the ranks. If they are `numbered`, neighbours who wrote the same
    /// share a heading.
    pub fn of_ranks(&self, wanted: Stream, numbered: bool) -> String {
        let mut texts: Vec<(String, Vec<usize>)> = Vec::new();
        for (&(stream, speaker), heard) in &self.heard {
            let Speaker::Rank(rank) = speaker else { continue };
            if stream != wanted || heard.tail.is_empty() {
                continue;
            }
            let text = heard.text();
            match texts.last_mut().filter(|(last, _)| *last == text) {
                Some((_, ranks)) => ranks.push(rank),
                None => texts.push((text, vec![rank])),
            }
        }
        let show = |(text, ranks): (String, Vec<_>)| match numbered {
            true => format!("[{}]\n{}\n", text::listed("rank", &ranks), text.trim_end()),
            false => text,
        };
        texts.into_iter().map(show).collect()
    }

    pub fn of_launcher(&self) -> String {
        self.heard.get(&(Stream::Stderr, Speaker::Launcher)).map(Heard::text).unwrap_or_default()
    }
}

impl Heard {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.tail[self.tail.len().saturating_sub(KEPT)..]).into()
    }
}
