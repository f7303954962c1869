//! Splitting the string of `sh -c` into simple commands, as far as one can without running it.

use super::word::{Word, base_name, number, os};
use crate::base::env::Env;

/// Stands for text that is known only once the shell runs. No real word holds this byte.
pub const UNKNOWN: u8 = 0;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
const DEEPEST_SUBSTITUTION: usize = 8;
/// Each variable costs a search of the whole string. Past these limits their values are unknown.
const MOST_VARIABLES: usize = 256;
const MOST_EXPANDED_BYTES: usize = 256 << 10;

pub fn is_shell(word: Word) -> bool {
    SHELLS.iter().any(|name| name.as_bytes() == base_name(word))
}

/// If `words` are `sh -c STRING ...`, the string, and the words that become `$0`, `$1` and so on.
pub fn string_of<'a>(words: &'a [Word<'a>]) -> Option<(Word<'a>, &'a [Word<'a>])> {
    let (_, mut rest) = words.split_first().filter(|(program, _)| is_shell(program))?;
    let mut has_string = false;
    while let Some((&word, after)) = rest.split_first() {
        rest = after;
        match word {
            [b'-', b'-', ..] => {}
            [b'-' | b'+', letters @ ..] => {
                has_string |= letters.contains(&b'c');
                // `-o pipefail`
                if letters.ends_with(b"o") || letters.ends_with(b"O") {
                    rest = rest.get(1..)?;
                }
            }
            _ => return has_string.then_some((word, rest)),
        }
    }
    None
}

#[derive(Default)]
pub struct Script {
    /// Their words, without quotes and redirections.
    pub commands: Vec<Vec<Vec<u8>>>,
    /// Commands may run side by side, or in a form that we do not follow, such as a here-document.
    pub is_irregular: bool,
}

impl Script {
    pub fn read(text: Word, arguments: &[Word], env: &Env) -> Self {
        let mut reader = Reader {
            text,
            rest: text,
            arguments,
            env,
            script: Self::default(),
            variables: 0,
            expanded_bytes: 0,
        };
        reader.commands(None, 0);
        reader.script
    }
}

struct Reader<'a> {
    text: Word<'a>,
    rest: Word<'a>,
    arguments: &'a [Word<'a>],
    env: &'a Env,
    script: Script,
    /// How many have been met, and the length of their values.
    variables: usize,
    expanded_bytes: usize,
}

/// The simple command being read.
#[derive(Default)]
struct Words {
    done: Vec<Vec<u8>>,
    current: Option<Vec<u8>>,
    /// The next word to end names a redirection's file.
    is_redirected: bool,
}

impl Words {
    fn add(&mut self, text: &[u8]) {
        self.current.get_or_insert_default().extend(text);
    }

    fn end_word(&mut self) {
        if let Some(word) = self.current.take()
            && !std::mem::take(&mut self.is_redirected)
        {
            self.done.push(word);
        }
    }

    /// The value of an unquoted variable is split at blanks.
    fn add_split(&mut self, value: &[u8]) {
        for byte in value {
            if byte.is_ascii_whitespace() { self.end_word() } else { self.add(&[*byte]) }
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> Word<'a> {
        let length = self.rest.iter().take_while(|byte| is_wanted(**byte)).count();
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.rest.first() == Some(&byte) && self.next().is_some()
    }

    /// Reads to the end, or to the byte that closes a substitution.
    fn commands(&mut self, closer: Option<u8>, depth: usize) {
        let mut words = Words::default();
        while let Some(byte) = self.next().filter(|byte| Some(*byte) != closer) {
            match byte {
                b' ' | b'\t' => words.end_word(),
                b'#' if words.current.is_none() => _ = self.take_while(|byte| byte != b'\n'),
                b'<' | b'>' => self.redirection(byte, &mut words),
                b'&' if self.skip(b'>') => self.redirection(b'>', &mut words),
                b'&' | b'|' | b';' | b'\n' | b'(' | b')' => {
                    self.script.is_irregular |= byte == b'&' && !self.skip(b'&');
                    self.end_command(&mut words);
                }
                b'\'' => {
                    words.add(self.take_while(|byte| byte != b'\''));
                    self.next();
                }
                b'"' => self.double_quoted(&mut words, depth),
                _ => self.piece(byte, false, &mut words, depth),
            }
        }
        self.end_command(&mut words);
    }

    fn end_command(&mut self, words: &mut Words) {
        words.end_word();
        let Words { done, .. } = std::mem::take(words);
        if !done.is_empty() {
            self.script.commands.push(done);
        }
    }

    fn redirection(&mut self, sign: u8, words: &mut Words) {
        // The `2` of `2>file`.
        words.current.take_if(|word| number(word).is_some());
        words.end_word();
        words.is_redirected = true;
        self.script.is_irregular |= sign == b'<' && self.skip(b'<');
        self.take_while(|byte| b"<>&|".contains(&byte));
    }

    fn double_quoted(&mut self, words: &mut Words, depth: usize) {
        words.add(b"");
        while let Some(byte) = self.next().filter(|byte| *byte != b'"') {
            self.piece(byte, true, words, depth);
        }
    }

    /// Reads what means the same inside double quotes and outside them.
    fn piece(&mut self, byte: u8, is_quoted: bool, words: &mut Words, depth: usize) {
        match byte {
            b'\\' => match self.next() {
                Some(b'\n') => {}
                Some(next) if !is_quoted || b"$`\"\\".contains(&next) => words.add(&[next]),
                next => words.add(&[b"\\", next.as_slice()].concat()),
            },
            b'`' => self.substitution(b'`', words, depth),
            b'$' if self.rest.starts_with(b"((") => {
                self.take_while(|byte| byte != b')');
                self.take_while(|byte| byte == b')');
                words.add(&[UNKNOWN]);
            }
            b'$' if self.skip(b'(') => self.substitution(b')', words, depth),
            b'$' => self.variable(is_quoted, words),
            _ => words.add(&[byte]),
        }
    }

    fn substitution(&mut self, closer: u8, words: &mut Words, depth: usize) {
        if depth < DEEPEST_SUBSTITUTION {
            self.commands(Some(closer), depth + 1);
        } else {
            // What is left unread may start a job.
            self.script.commands.push(vec![vec![UNKNOWN]]);
            self.script.is_irregular = true;
        }
        words.add(&[UNKNOWN]);
    }

    fn variable(&mut self, is_quoted: bool, words: &mut Words) {
        let name = if self.skip(b'{') {
            let inside = self.take_while(|byte| byte != b'}');
            self.next();
            inside
        } else if self.rest.first().is_some_and(|byte| b"@*#?$!0123456789".contains(byte)) {
            self.rest.split_off(..1).unwrap_or_default()
        } else {
            self.take_while(is_of_name)
        };
        let values = self.values_within_limits(name).unwrap_or(vec![vec![UNKNOWN]]);
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                words.end_word();
            }
            if is_quoted { words.add(value) } else { words.add_split(value) }
        }
    }

    fn values_within_limits(&mut self, name: Word) -> Option<Vec<Vec<u8>>> {
        self.variables += 1;
        if self.variables > MOST_VARIABLES || self.expanded_bytes > MOST_EXPANDED_BYTES {
            return None;
        }
        let values = self.values(name)?;
        self.expanded_bytes += values.iter().map(|value| value.len() + 1).sum::<usize>();
        (self.expanded_bytes <= MOST_EXPANDED_BYTES).then_some(values)
    }

    /// What `$name` gives, unless the script could have changed it.
    fn values(&self, name: Word) -> Option<Vec<Vec<u8>>> {
        let has_run = |names: &[&str]| {
            let mut words = self.script.commands.iter().flatten();
            words.any(|word| names.iter().any(|name| name.as_bytes() == word))
        };
        if name == b"@" || number(name).is_some() {
            let chosen = match number(name) {
                Some(position) => self.arguments.get(position..=position),
                None => self.arguments.get(1..),
            };
            let values = chosen.unwrap_or_default().iter().map(|word| word.to_vec());
            return (!has_run(&["shift", "--"])).then(|| values.collect());
        }
        // Any mention but `$name` may assign it: `name=4`, `for name in`, `read name`.
        let is_read =
            |at: usize| self.text[..at].ends_with(b"$") || self.text[..at].ends_with(b"${");
        let is_kept = memchr::memmem::find_iter(self.text, name).all(is_read)
            && !has_run(&["source", ".", "eval", "module"]);
        let value = self.env.raw(os(name)).filter(|_| is_kept)?;
        Some(vec![value.into_encoded_bytes()])
    }
}

fn is_of_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
