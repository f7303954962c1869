//! How the options of a launcher or wrapper are spelt, and what each means to us.

use super::word::{Word, assignment, number};

/// What an option means to us, which also fixes how many words it takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Flag,
    /// Takes a value only if it is attached: `-K1`, `--nice=5`.
    OptionalValue,
    Value,
    TwoValues,
    /// An Open MPI parameter: two words.
    Parameter,
    /// Files of such parameters.
    ParameterFiles,
    Ranks,
    PerNode,
    OnePerNode,
    Nodes,
    /// jsrun's resource sets.
    Sets,
    /// A count per socket, core or the like, which leaves the total open.
    PerResource,
    MapBy,
    Binding,
    BindingFlag,
    Hosts,
    HostFile,
    /// A list to MPICH and a file to Intel MPI.
    HostsOrFile,
    /// A program that prints the hosts.
    HostScript,
    /// The GPUs to use, by number.
    Devices,
    /// accelerate's configuration.
    SettingsFile,
    RankFile,
    /// `A=b`; a bare name only forwards.
    SetEnv,
    /// Hydra's `A b`, or `A=b` in one word.
    SetEnvPair,
    /// The same for all parts; it loses to `SetEnvPair`.
    SetGlobalEnvPair,
    /// srun's `ALL,A=b,NAME`.
    Export,
    UnsetEnv,
    ClearEnv,
    /// Keeps the launcher's variables from remote ranks.
    ForwardNone,
    ForwardOnly,
    Folder,
    SearchPath,
    /// A file with one part of the job on each line.
    PartsFile,
    /// Makes the program word a file that names the programs.
    ProgramsInFile,
    Timeout,
    /// Python's `-m`.
    Module,
    /// torchrun's `-m`, which makes the program word a module.
    ProgramIsModule,
    /// torchrun starts the program without Python.
    NoPython,
    /// torchrun runs the script in its own workers.
    RunPath,
    /// `torch.distributed.launch` adds no argument for the rank.
    UseEnv,
}

impl Role {
    pub fn takes_value(self) -> bool {
        use Role::*;
        !matches!(
            self,
            Flag | OptionalValue
                | BindingFlag
                | OnePerNode
                | ClearEnv
                | ForwardNone
                | ProgramsInFile
                | ProgramIsModule
                | NoPython
                | RunPath
                | UseEnv
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Whole names after one dash or two: `-np 4`, `--np=4`.
    Words,
    /// `-n4`, `-lu`, `--ntasks 4`, `--ntasks=4`, and long names cut short.
    Getopt,
}

/// What an option that is not listed takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Unlisted {
    /// Nothing: the table has all that take a value.
    Flag,
    /// The words after it decide, and these say what to assume where they do not.
    ProbablyFlag,
    ProbablyValue,
}

pub struct Grammar {
    pub syntax: Syntax,
    /// Space-separated names, without dashes, and their role.
    pub options: &'static [(&'static str, Role)],
    pub unlisted: Unlisted,
}

#[derive(Clone, Copy)]
pub struct Opt<'a> {
    pub role: Role,
    pub value: Word<'a>,
    /// The second word of a pair.
    pub second: Word<'a>,
    /// The index of the option's last word.
    pub at: usize,
}

#[derive(Default)]
pub struct Opts<'a> {
    pub found: Vec<Opt<'a>>,
    pub unlisted: usize,
    /// An unlisted option stands before a word that may be either its value or the program.
    pub has_doubtful_end: bool,
    /// The index of the first word that is neither option nor value.
    pub end: usize,
}

impl<'a> Opts<'a> {
    pub fn all(&self, role: Role) -> impl DoubleEndedIterator<Item = &Opt<'a>> {
        self.found.iter().filter(move |opt| opt.role == role)
    }

    pub fn last(&self, role: Role) -> Option<Word<'a>> {
        self.all(role).next_back().map(|opt| opt.value)
    }

    pub fn has(&self, role: Role) -> bool {
        self.last(role).is_some()
    }
}

impl Grammar {
    /// An option word's role, if it is listed, and the value inside the word.
    pub fn split<'a>(&self, word: Word<'a>) -> (Option<Role>, Option<Word<'a>>) {
        let long = word.strip_prefix(b"--");
        let body = long.unwrap_or(&word[1..]);
        if long.is_some() || self.syntax == Syntax::Words || body.is_empty() {
            let (name, value) = assignment(body).map_or((body, None), |(n, v)| (n, Some(v)));
            return match (
                self.role(name).or_else(|| self.abbreviated_role(name)),
                body.split_at_checked(1),
            ) {
                // aprun takes `-n8`.
                (None, Some((letter, digits))) if number(digits).is_some() => {
                    (self.role(letter), Some(digits))
                }
                (role, _) => (role, value),
            };
        }
        let mut role = None;
        for (index, letter) in body.iter().enumerate() {
            role = self.role(&[*letter]);
            if role.is_some_and(|role| role.takes_value() || role == Role::OptionalValue) {
                return (role, Some(&body[index + 1..]).filter(|rest| !rest.is_empty()));
            }
        }
        (role, None)
    }

    fn role(&self, name: Word) -> Option<Role> {
        self.roles(|known| known.len() == name.len() && begins(known, name)).next()
    }

    /// The role of the one group of options whose names begin with `start`.
    fn abbreviated_role(&self, start: Word) -> Option<Role> {
        if self.syntax != Syntax::Getopt || start.is_empty() {
            return None;
        }
        let mut roles = self.roles(|known| begins(known, start));
        roles.next().filter(|_| roles.next().is_none())
    }

    fn roles(&self, is_match: impl Fn(Word) -> bool) -> impl Iterator<Item = Role> {
        let lists = move |names: &str| names.as_bytes().split(|byte| *byte == b' ').any(&is_match);
        self.options.iter().filter(move |(names, _)| lists(names)).map(|(_, role)| *role)
    }
}

/// Python's launchers and Hydra accept `_` for `-`.
fn begins(known: Word, start: Word) -> bool {
    let same = |(a, b): (&u8, &u8)| a == b || (*a, *b) == (b'-', b'_');
    known.len() >= start.len() && known.iter().zip(start).all(same)
}
