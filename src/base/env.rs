//! The variables and working folder that some process has or will have.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::sys;

thread_local! {
    /// Listed once, since a suite asks for each of its tests.
    static OWN_NAMES: RefCell<Option<Vec<OsString>>> = const { RefCell::new(None) };
}

/// This process's environment with changes laid over it, so that one rankshim can reason about
/// many tests, and about what their ranks will see.
#[derive(Clone, Default)]
pub struct Env {
    /// `None` unsets. Later entries win.
    changes: Vec<(OsString, Option<OsString>)>,
    cleared: bool,
    /// Relative to ours; empty if it is ours.
    folder: PathBuf,
}

impl Env {
    /// The variable's value, even if empty: an empty GPU mask is not an unset one.
    pub fn raw(&self, name: impl AsRef<OsStr>) -> Option<OsString> {
        let name = name.as_ref();
        match self.changes.iter().rfind(|(changed, _)| changed == name) {
            Some((_, value)) => value.clone(),
            None if self.cleared => None,
            None => std::env::var_os(name),
        }
    }

    pub fn get(&self, name: &str) -> Option<OsString> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.get(name)?.to_str()?.trim().parse().ok()
    }

    /// The variables that begin with `prefix` and are not empty.
    pub fn names_starting(&self, prefix: &str) -> impl Iterator<Item = String> {
        let has_prefix = |name: &&OsString| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        let mut names: Vec<_> =
            self.changes.iter().map(|(name, _)| name).filter(has_prefix).cloned().collect();
        OWN_NAMES.with_borrow_mut(|own| {
            let own =
                own.get_or_insert_with(|| std::env::vars_os().map(|(name, _)| name).collect());
            names.extend(own.iter().filter(has_prefix).cloned());
        });
        names.into_iter().filter_map(|name| {
            name.to_str().filter(|name| self.get(name).is_some()).map(String::from)
        })
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.changes.push((name.into(), Some(value.into())));
    }

    pub fn unset(&mut self, name: impl Into<OsString>) {
        self.changes.push((name.into(), None));
    }

    pub fn clear(&mut self) {
        self.changes.clear();
        self.cleared = true;
    }

    pub fn is_cleared(&self) -> bool {
        self.cleared
    }

    /// The variables that were set here, oldest first.
    pub fn assignments(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.changes.iter().filter_map(|(name, value)| Some((&**name, value.as_deref()?)))
    }

    pub fn enter(&mut self, folder: impl AsRef<Path>) {
        self.folder.push(folder);
    }

    /// Where we find what that process would find at `path`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The file that a word in command position names.
    pub fn find_program(&self, word: impl AsRef<OsStr>) -> Option<PathBuf> {
        let word = word.as_ref();
        if word.as_encoded_bytes().contains(&b'/') {
            return Some(self.path(word));
        }
        let folders = self.raw("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        std::env::split_paths(&folders)
            .map(|folder| self.path(folder).join(word))
            .find(|file| is_executable(file))
    }
}

/// Makes these `NAME=value` entries this process's whole environment.
pub fn replace_own<'a>(entries: impl Iterator<Item = &'a [u8]>) {
    std::env::vars_os().for_each(|(name, _)| sys::remove_variable(&name));
    entries.filter_map(name_and_value).for_each(|(name, value)| sys::set_variable(name, value));
    OWN_NAMES.set(None);
}

/// Splits `NAME=value`.
pub fn name_and_value(entry: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let at = entry.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?;
    Some((OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..])))
}

pub fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.is_file()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
