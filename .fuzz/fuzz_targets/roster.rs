//! What watchers are told and what they pass on. The first byte picks which, and none may panic or
//! hang.
#![no_main]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use rankshim::Exit;
use rankshim::gtest::board::Board;
use rankshim::gtest::events::EventStream;
use rankshim::roster::{Brief, GtestLaunch, Life};

/// What the bytes from 128 up stand for, since a fuzzer is slow to spell these by itself.
const PHRASES: [&str; 20] = [
    "\nevent=TestIterationStart&iteration=0\n",
    "\nevent=TestCaseStart&name=S",
    "\nevent=TestStart&name=C",
    "\nevent=TestPartResult&file=a.cc&line=1&message=",
    "Failed%0A",
    "\nevent=TestEnd&passed=0&elapsed_time=1ms\n",
    "\nevent=TestEnd&passed=1&elapsed_time=",
    "\nevent=TestCaseEnd&passed=0\n",
    "\nevent=TestCaseEnd&passed=1\n",
    "\nevent=TestIterationEnd&passed=",
    "\nevent=TestProgramEnd\n",
    "\n{\"Started\":{\"host\":\"h\",\"size\":2,\"rank\":1}}\n",
    "\n{\"Ended\":{\"at\":1,\"by_launcher\":false,\"out_of_memory\":false,\"status\":{",
    "\"Signal\":",
    "\"Code\":",
    "}}}\n",
    "\n{\"Answered\":[0,{\"Sweeping\":[]}]}\n",
    "\n{\"SkipPassedOn\":1}\n",
    "\n\"KeeperStays\"\n",
    "\n\"KeeperLeft\"\n",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((parser, bytes)) = data.split_first() else { return };
    match parser % 4 {
        0 => brief(bytes),
        1 => notes(&spelt_out(bytes)),
        2 => events(&spelt_out(bytes)),
        _ => board(&spelt_out(bytes)),
    }
});

fn spelt_out(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    for byte in bytes {
        match byte.checked_sub(128).and_then(|number| PHRASES.get(usize::from(number))) {
            Some(phrase) => text.extend(phrase.as_bytes()),
            None => text.push(*byte),
        }
    }
    text
}

fn brief(settings: &[u8]) {
    let Some(brief) = Brief::read("folder".as_ref(), OsStr::from_bytes(settings)) else { return };
    let words = brief.into_words();
    assert_eq!(Brief::read(&words[1], &words[2]).unwrap().into_words(), words);
}

fn notes(text: &[u8]) {
    let end = Life::from_notes(text, "notes".into()).and_then(|life| life.end);
    assert!(!matches!(end.map(|end| end.status), Some(Exit::Signal(..=0 | 128..))));
}

fn events(text: &[u8]) {
    let mut stream = EventStream::default();
    let in_pieces: Vec<_> = text.chunks(7).flat_map(|piece| stream.feed(piece)).collect();
    assert_eq!(in_pieces, EventStream::default().feed(text));
}

/// Two ranks take turns at sending, and each NUL ends a turn.
fn board(text: &[u8]) {
    let folder = std::env::temp_dir().join("rankshim-fuzz");
    let _ = fs::create_dir(&folder);
    let life = |rank: usize| {
        let start = format!(r#"{{"Started":{{"host":"h","size":2,"rank":{rank}}}}}"#);
        Life::from_notes(start.as_bytes(), folder.join(format!("{rank}.notes"))).unwrap()
    };
    let files = [0, 1].map(|rank| life(rank).path(GtestLaunch::EVENTS));
    files.iter().for_each(|file| _ = fs::remove_file(file));
    let mut board = Board::new(Some(2), true);
    board.note_lives(vec![life(0), life(1)]);
    for (file, turn) in files.iter().cycle().zip(text.split(|byte| *byte == 0)).take(16) {
        let mut file = fs::File::options().create(true).append(true).open(file).unwrap();
        std::io::Write::write_all(&mut file, turn).unwrap();
        while board.read() {}
    }
    for trial in &board.ended {
        assert!(trial.has_ended_on(2) && !trial.is_in_doubt());
    }
}
