//! Watchers' messages, GoogleTest's stream, colour codes, shell words and sizes.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::num::NonZeroU8;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fastrand::Rng;
use rankshim::Exit;
use rankshim::base::colour;
use rankshim::base::env::Env;
use rankshim::command::Command;
use rankshim::gtest::events::{Event, EventStream, Remark};
use rankshim::roster::{Brief, End, Entry, GtestLaunch, Note, Place, Roster};

use super::pick;
use crate::support::Sandbox;

fn junk(random: &mut Rng) -> Vec<u8> {
    let pieces = ["\n", "{", "}", "\"", "\\", "\0", "{\"Ended\":", "event", "&", "=", "[", "é"];
    let mut junk = pick(random, &pieces, 5).concat().into_bytes();
    junk.extend((0..random.usize(..4)).map(|_| random.u8(..)));
    junk
}

#[test]
fn a_watcher_reads_the_brief_that_it_was_given() {
    let mut random = Rng::with_seed(20);
    let fields = |brief: &Brief| {
        let Brief { is_far, under_slurm, has_no_launcher, keep_children, .. } = *brief;
        let switches = [
            is_far,
            under_slurm,
            has_no_launcher,
            keep_children,
            brief.rank_logs,
            brief.crash_stacks,
        ];
        (switches, brief.skip_code, brief.max_log, brief.gtest, brief.search_path.clone())
    };
    for _ in 0..5000 {
        let mut path = pick(&mut random, &["path=", "far", ",", "/"], 4).concat().into_bytes();
        path.push(random.u8(1..));
        let launches = [None, Some(GtestLaunch::Lists), Some(GtestLaunch::Runs(random.u32(..)))];
        let brief = Brief {
            folder: "folder".into(),
            is_far: random.bool(),
            under_slurm: random.bool(),
            has_no_launcher: random.bool(),
            keep_children: random.bool(),
            rank_logs: random.bool(),
            crash_stacks: random.bool(),
            skip_code: NonZeroU8::new(random.u8(..)),
            max_log: random.bool().then(|| random.u64(..)),
            gtest: random.choice(launches).unwrap(),
            search_path: random.bool().then(|| OsString::from_vec(path)),
        };
        let given = fields(&brief);
        let [_, folder, settings] = brief.into_words();
        assert!(fields(&Brief::read(&folder, &settings).unwrap()) == given, "{settings:?}");
    }
}

#[test]
fn a_ranks_ending_is_read_whatever_junk_lies_around_its_note() {
    let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(21));
    for _ in 0..1000 {
        let roster = Roster::create_in(&sandbox.path("tmp"), false).unwrap();
        let host = pick(&mut random, &["n", ".", "/", "\n", "\"", "é"], 5).concat();
        let place = Place { rank: Some(random.usize(..)), size: None, host };
        let entry = Entry::begin(roster.path(), &place).unwrap();
        let status = if random.bool() {
            Exit::Code(random.u8(..))
        } else {
            Exit::Signal(random.i32(1..=64))
        };
        let end =
            End { status, at: 1, by_launcher: false, out_of_memory: false, not_started: None };

        let mut notes = fs::File::options().append(true).open(entry.path("notes")).unwrap();
        notes.write_all(&junk(&mut random)).unwrap();
        assert!(roster.lives()[0].end.is_none());
        entry.add(&Note::Ended(end));
        notes.write_all(&junk(&mut random)).unwrap();
        fs::write(roster.path().join("other.notes"), junk(&mut random)).unwrap();

        let [life] = &roster.lives()[..] else { panic!("not one rank") };
        assert_eq!((life.place.rank, &life.place.host), (place.rank, &place.host));
        assert_eq!(life.end.as_ref().map(|end| end.status), Some(status));
    }
}

#[test]
fn googletests_events_survive_any_message_any_cut_and_junk_between_them() {
    let escape = |text: &str| -> String {
        let escaped =
            |c: char| if "%=&\n".contains(c) { format!("%{:02X}", c as u8) } else { c.into() };
        text.chars().map(escaped).collect()
    };
    let pieces =
        ["%", "25", "0A", "%3D", "=", "&", "\n", "\r", "é", "&line=9", "\nevent=TestEnd&passed=1"];
    let mut random = Rng::with_seed(22);
    for _ in 0..5000 {
        let [file, message] =
            ["a", ""].map(|start| start.to_owned() + &pick(&mut random, &pieces, 6).concat());
        let (passed, took) = (random.bool(), random.u64(..));
        let lines = [
            "event=TestStart&name=Fits/a&b=c".into(),
            format!(
                "event=TestPartResult&file={}&line=7&message={}",
                escape(&file),
                escape(&message)
            ),
            format!("event=TestEnd&passed={}&elapsed_time={took}ms", u8::from(passed)),
        ];
        let with_junk = |line: String| [junk(&mut random), format!("\n{line}\n").into()].concat();
        let text = lines.map(with_junk).concat();
        let (mut stream, mut events, mut rest) = (EventStream::default(), Vec::new(), &text[..]);
        while !rest.is_empty() {
            events.extend(stream.feed(rest.split_off(..random.usize(1..=rest.len())).unwrap()));
        }
        let sent = [
            Event::CaseStart("Fits/a&b=c".into()),
            Event::Remark(Remark { place: format!("{file}:7"), message }),
            Event::CaseEnd { passed, took: Duration::from_millis(took) },
        ];
        assert_eq!(events, sent);
    }
}

#[test]
fn colour_codes_go_and_the_text_between_them_stays() {
    let codes =
        ["\x1b[m", "\x1b[1;31m", "\x1b[?25l", "\x1b(B", "\x1b]0;a title\x07", "\x1b]8;;x\x1b\\"];
    let words = ["m", "[", "]", "1;", "\\", "\x07", "\n", "é", " "];
    let mut random = Rng::with_seed(23);
    for _ in 0..10_000 {
        let pieces = pick(&mut random, &[&codes[..], &words].concat(), 10);
        let plain: String = pieces.iter().copied().filter(|piece| words.contains(piece)).collect();
        assert_eq!(colour::strip(pieces.concat().as_bytes()), plain.as_bytes(), "{pieces:?}");

        // A code that is cut short takes nothing from the next line, and splits no character.
        let broken =
            pick(&mut random, &[&words[..], &["\x1b", "\x1b[", "\x1b]"]].concat(), 10).concat();
        let by_line: Vec<_> =
            broken.split('\n').map(|line| colour::strip(line.as_bytes())).collect();
        assert_eq!(colour::strip(broken.as_bytes()), by_line.join(&b'\n'), "{broken:?}");
        assert!(str::from_utf8(&colour::strip(broken.as_bytes())).is_ok(), "{broken:?}");
    }
}

#[test]
fn a_word_of_a_shell_string_is_read_as_the_shell_reads_it() {
    let unquoted = ["a", "é", "=", "#", r"\ ", r"\;", r"\\", r"\$", r"\a", "\\\n", "${V}", "$1"];
    let in_single = ["a", " ", ";", "\\", "$V", "\"", "`", "\n"];
    let in_double =
        ["-", " ", ";", "'", "(", r"\\", r"\$", "\\\"", r"\-", "\\\n", "$V", "${V}", "$1", "$2"];
    let mut random = Rng::with_seed(24);
    let mut part = |_| match random.u8(..3) {
        0 => pick(&mut random, &unquoted, 2).concat(),
        1 => format!("'{}'", pick(&mut random, &in_single, 3).concat()),
        _ => format!("\"{}\"", pick(&mut random, &in_double, 3).concat()),
    };
    let words: Vec<String> = (0..1000).map(|_| (0..3).map(&mut part).collect()).collect();
    let sandbox = Sandbox::new();
    let script: String = words.iter().map(|word| format!("printf '%s\\0' x{word}\n")).collect();
    sandbox.write("script", script);
    let by_shell = sandbox.sh("V=value sh script first 'se cond'").exits(0).out;
    assert_eq!(by_shell.split_terminator('\0').count(), words.len());

    let mut env = Env::default();
    env.set("V", "value");
    for (word, expected) in words.iter().zip(by_shell.split_terminator('\0')) {
        let string = format!("mpirun.openmpi \\\n -n 2 env WORD=x{word} true");
        let argv = ["sh", "-c", &string, "script", "first", "se cond"].map(OsString::from);
        let command = Command::read(argv.into(), &env);
        let job = command.job_of_several().unwrap_or_else(|| panic!("{string}"));
        assert_eq!(job.programs[0].env.get("WORD"), Some(expected.into()), "{string}");
    }
}

#[test]
fn sizes_scale_by_their_unit_and_only_zero_is_no_limit() {
    let limit = |text: &str| rankshim::log_limit(OsStr::new(text));
    let units = [("", 0), ("b", 0), ("K", 10), ("kB", 10), ("MiB", 20), (" g", 30), ("T", 40)];
    let mut random = Rng::with_seed(25);
    for _ in 0..10_000 {
        let (quarters, (unit, shift)) = (random.u64(1..20_000), random.choice(units).unwrap());
        let bytes = (quarters << shift) / 4;
        let parsed = limit(&format!("{}{unit}", quarters as f64 / 4.0));
        assert_eq!(parsed.ok(), (bytes >= 1024).then_some(Some(bytes)));

        let junk =
            pick(&mut random, &["0", "1", "-", ".", "e-999", "e999", "inf", "K", "é", " "], 4)
                .concat();
        match limit(&junk) {
            Ok(None) => assert!(!junk.contains('1'), "{junk}"),
            Ok(Some(bytes)) => assert!(bytes >= 1024 && !junk.starts_with('-'), "{junk}"),
            Err(_) => {}
        }
    }
}
