//! An Open MPI parameter that stands on the command line.

use super::grammar::{Opts, Role};
use super::word::Word;

#[derive(Clone)]
pub struct Given {
    pub(super) name: String,
    pub(super) value: String,
    /// The index of the value's word.
    pub(super) at: usize,
}

impl Given {
    pub fn all_in(opts: &Opts) -> impl Iterator<Item = Self> {
        let text = |word: Word| String::from_utf8_lossy(word).into_owned();
        opts.found.iter().filter_map(move |opt| {
            let (name, value) = match opt.role {
                Role::Parameter => (text(opt.value), opt.second),
                Role::ParameterFiles => ("mca_base_envar_file_prefix".into(), opt.value),
                // Version 5's name for the parameter.
                Role::MapBy => ("mapby".into(), opt.value),
                _ => return None,
            };
            Some(Self { name, value: text(value), at: opt.at })
        })
    }
}
