//! TOML values read by their type, with errors that give the line.

use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::origin::Origin;
use super::pattern::Pattern;
use crate::base::error::{Error, Result, did_you_mean};

pub struct Source {
    file: Rc<Path>,
    newlines: Vec<usize>,
}

impl Source {
    pub fn new(text: &str, path: &Path) -> Self {
        Self { file: path.into(), newlines: memchr::memchr_iter(b'\n', text.as_bytes()).collect() }
    }

    pub fn origin(&self, offset: usize) -> Origin {
        Origin {
            file: self.file.clone(),
            line: self.newlines.partition_point(|at| *at < offset) + 1,
        }
    }

    pub fn error(&self, offset: usize, cause: impl Display) -> Error {
        Error::at_line(&self.file, self.origin(offset).line, cause)
    }

    pub fn entries<'a>(&'a self, table: &'a DeTable) -> impl Iterator<Item = Entry<'a>> {
        table.iter().map(|(key, value)| Entry { source: self, key, value })
    }
}

/// A key with its value, or with one item of its list.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    source: &'a Source,
    key: &'a Spanned<DeString<'a>>,
    pub value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn key(self) -> &'a str {
        self.key.get_ref()
    }

    pub fn origin(self) -> Origin {
        self.source.origin(self.value.span().start)
    }

    pub fn error(self, cause: impl Display) -> Error {
        self.source.error(self.value.span().start, cause)
    }

    pub fn expected(self, what: &str) -> Error {
        let found = match (self.value.get_ref(), self.scalar()) {
            (DeValue::String(text), _) => format!("{text:?}"),
            (_, Some(text)) => text.into(),
            (DeValue::Array(items), _) if items.is_empty() => "an empty list".into(),
            (DeValue::Array(_), _) => "a list".into(),
            (other, _) => format!("a {}", other.type_str()),
        };
        self.error(format_args!("`{}` takes {what}, not {found}", self.key()))
    }

    pub fn unknown_key(self, known: &[&'static str]) -> Error {
        let hint = did_you_mean(self.key(), known.iter().flat_map(|keys| keys.split(' ')));
        let hint = if hint.is_empty() {
            format!("; the keys here are: {}", known.join(" "))
        } else {
            hint
        };
        self.source.error(self.key.span().start, format_args!("unknown key `{}`{hint}", self.key()))
    }

    /// A string, number or boolean, as text.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        Some(match self.value.get_ref() {
            DeValue::String(text) => Cow::Borrowed(&**text),
            DeValue::Integer(n) => {
                i128::from_str_radix(n.as_str(), n.radix()).ok()?.to_string().into()
            }
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(value) => value.to_string().into(),
            _ => return None,
        })
    }

    pub fn text(self) -> Result<String> {
        let text = self.scalar().filter(|text| !text.contains('\0'));
        text.map(Cow::into_owned).ok_or_else(|| self.expected("a string or a number"))
    }

    pub fn string(self) -> Result<String> {
        let text = self.value.get_ref().as_str().filter(|text| !text.trim().is_empty());
        text.map(String::from).ok_or_else(|| self.expected("some text in quotes"))
    }

    pub fn switch(self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    /// A single value stands for a list of one.
    pub fn list<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        let items =
            self.value.get_ref().as_array().map_or(std::slice::from_ref(self.value), |items| items);
        let mut list = Vec::with_capacity(items.len());
        for value in items {
            list.push(read(Self { value, ..self })?);
        }
        Ok(list)
    }

    /// An empty list in a rule would quietly switch the rule off.
    pub fn any_of<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        Some(self.list(read)?)
            .filter(|list| !list.is_empty())
            .ok_or_else(|| self.expected("at least one value"))
    }

    pub fn table(self) -> Result<impl Iterator<Item = Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(self.source.entries(table))
    }

    pub fn filled_table(self) -> Result<impl Iterator<Item = Self>> {
        let mut entries = self.table()?.peekable();
        entries.peek().ok_or_else(|| self.error(format_args!("`{}` is empty", self.key())))?;
        Ok(entries)
    }

    pub fn patterns(self) -> Result<Vec<Pattern>> {
        self.any_of(|item| Ok(Pattern::new(item.string()?, item.origin())))
    }
}
