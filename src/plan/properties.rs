//! The properties of a CTest test that decide its verdict, which the CMake module hands over to us.

use std::ffi::OsString;
use std::num::NonZeroU8;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use regex::bytes::{Regex, RegexBuilder};

use crate::base::duration;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::cli::options::Options;

/// Where CTest looks for a program, beside the path as written, if it was given no configuration.
const CONFIGURATIONS: [&str; 6] =
    ["Release", "Debug", "MinSizeRel", "RelWithDebInfo", "Deployment", "Development"];

#[derive(Default)]
pub struct Properties {
    pub will_fail: bool,
    /// `SKIP_RETURN_CODE 0`; any other is `skip_on_exit`.
    pub skips_on_success: bool,
    pub patterns: Vec<OutputPattern>,
    /// How many of CTest's tests before this one have its name and its log folder.
    pub namesakes: Option<u64>,
    /// CTest looks for the program on its own PATH. It is given only if the test has another.
    ctests_path: Option<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Pass,
    Fail,
    Skip,
    /// GoogleTest's, which one rank may print while another fails.
    SkipUnlessFailed,
}

/// Unlike a rule's pattern, it is held against the whole output.
pub struct OutputPattern {
    pub meaning: Meaning,
    pub source: String,
    /// CTest takes a pattern that does not compile for one that never matches.
    pub regex: Option<Regex>,
}

impl Properties {
    /// Reads `KEY:hexadecimal,` pairs. Those that an option can express go there, as defaults.
    pub fn read(options: &mut Options, env: &Env) -> Result<Self> {
        let mut properties = Self::default();
        let Some(variable) = options.ctest_properties.clone() else { return Ok(properties) };
        for pair in env.text(&variable).unwrap_or_default().split_terminator(',') {
            let decoded = pair.split_once(':').and_then(|(key, value)| Some((key, unhex(value)?)));
            decoded.and_then(|(key, value)| properties.set(key, value, options)).ok_or_else(
                || {
                    Error::Usage(format!(
                        "{variable} holds `{pair}`; is Rankshim.cmake of this version?"
                    ))
                },
            )?;
        }
        Ok(properties)
    }

    fn set(&mut self, key: &str, value: Vec<u8>, options: &mut Options) -> Option<()> {
        let (text, defaults) = (String::from_utf8_lossy(&value), &mut options.from_variables);
        let mut add = |meaning| {
            let regex = translate(&value).and_then(|pattern| {
                RegexBuilder::new(&pattern).unicode(false).dot_matches_new_line(true).build().ok()
            });
            self.patterns.push(OutputPattern { meaning, source: text.to_string(), regex });
        };
        match key {
            "PASS_REGULAR_EXPRESSION" => add(Meaning::Pass),
            "FAIL_REGULAR_EXPRESSION" => add(Meaning::Fail),
            "SKIP_REGULAR_EXPRESSION" if text == r"\[  SKIPPED \]" => {
                add(Meaning::SkipUnlessFailed)
            }
            "SKIP_REGULAR_EXPRESSION" => add(Meaning::Skip),
            "WILL_FAIL" => {
                let is_on = |word: &&str| text.eq_ignore_ascii_case(word);
                self.will_fail = ["1", "on", "yes", "true", "y"].iter().any(is_on);
                // It speaks of the whole program, and not of any case.
                options.gtest &= !self.will_fail;
            }
            "SKIP_RETURN_CODE" => {
                let code = text.trim().parse().ok();
                self.skips_on_success = code == Some(0);
                defaults.skip_on_exit = code.and_then(NonZeroU8::new);
            }
            "TIMEOUT" => defaults.timeout = Some(duration::parse(&text)?),
            // Such a test may start a server for the others.
            "FIXTURES_SETUP" => defaults.keep_children = Some(true),
            "BINARY_DIR" => options.default_log_root = Some(OsString::from_vec(value).into()),
            // CTest applies it, and must not find its pattern in the test's name.
            "TIMEOUT_AFTER_MATCH" => (defaults.timeout, options.no_banner) = (None, true),
            "NAMESAKES" => {
                let (anywhere, in_folder) = text.split_once(' ')?;
                let count = if options.log_dir.is_some() { anywhere } else { in_folder };
                self.namesakes = Some(count.parse().ok()?).filter(|count| *count > 0);
            }
            "CTEST_PATH" => self.ctests_path = Some(OsString::from_vec(value)),
            _ => return None,
        }
        Some(())
    }

    /// The file that CTest would run for this word, which it looks for before it turns to PATH.
    pub fn program_as_ctest_finds_it(&self, word: &Path, env: &Env) -> Option<OsString> {
        let (folder, file) = (word.parent()?, word.file_name()?);
        let chosen = env.text("CMAKE_CONFIG_TYPE");
        let configurations = chosen.as_deref().map_or(CONFIGURATIONS.into(), |chosen| vec![chosen]);
        let in_configuration = configurations.into_iter().map(|name| folder.join(name).join(file));
        let mut places = [folder.join(file)].into_iter().chain(in_configuration);
        let found = places.find(|place| env.path(place).is_file()).or_else(|| {
            let mut ctests = env.clone();
            ctests.set("PATH", self.ctests_path.as_ref()?);
            ctests.find_program(word)
        })?;
        std::path::absolute(env.path(found)).ok().map(OsString::from)
    }
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// Rewrites one of CMake's regexes for the regex crate. In theirs a backslash only makes the next
/// character plain, and is itself plain within brackets.
fn translate(source: &[u8]) -> Option<String> {
    let plain = |byte: u8| format!(r"\x{byte:02x}");
    let (mut pattern, mut bytes) = (String::new(), source.iter().copied().peekable());
    while let Some(byte) = bytes.next() {
        match byte {
            b'*' | b'+' | b'?' if pattern.ends_with(['*', '+', '?', '(']) => return None,
            b'^' | b'$' | b'.' | b'*' | b'+' | b'?' | b'|' | b'(' | b')' => {
                pattern.push(byte.into())
            }
            b'\\' => pattern += &plain(bytes.next()?),
            b'[' => {
                pattern += if bytes.next_if_eq(&b'^').is_some() { "[^" } else { "[" };
                pattern += &plain(bytes.next()?);
                while let Some(byte) = bytes.next_if(|byte| *byte != b']') {
                    match byte == b'-' && bytes.peek() != Some(&b']') {
                        true => pattern += &format!("-{}", plain(bytes.next()?)),
                        false => pattern += &plain(byte),
                    }
                }
                pattern.push(bytes.next()?.into());
            }
            _ => pattern += &plain(byte),
        }
    }
    Some(pattern)
}
