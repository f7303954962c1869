//! Which backend a test will use: what its variables say, else what the probe finds compiled in.

use crate::base::env::Env;
use crate::probe::build::Build;

pub const UNKNOWN: &str = "unknown";
pub const SEVERAL: &str = "multi";

/// The `[backend]` table of a rules file.
#[derive(Default)]
pub struct Detection {
    pub variables: Vec<String>,
    pub probes: Vec<String>,
    /// Each backend, in lower case, and the probe's row that says whether it is compiled in.
    pub compiled: Vec<(String, String)>,
    /// No file of the user's gave this table.
    pub is_built_in: bool,
}

impl Detection {
    pub fn detect<'a>(
        &self,
        env: &Env,
        is_rocshmems: impl Fn() -> bool,
        build: impl FnOnce() -> Option<&'a Build>,
    ) -> String {
        // Many suites have a variable called `TEST`, and mean something else by it.
        let applies = |name: &str| !self.is_built_in || name != "TEST" || is_rocshmems();
        let named_in = |name: &String| self.named_by(&env.text(name)?).filter(|_| applies(name));
        let from_variables = self.variables.iter().find_map(named_in);
        let from_probe = || {
            let build = (!self.compiled.is_empty()).then(build)??;
            self.only(|_, row| build.row(row).is_some_and(|value| value.eq_ignore_ascii_case("ON")))
        };
        from_variables.or_else(from_probe).unwrap_or_else(|| UNKNOWN.into())
    }

    /// The backend that a value such as `RO`, `all-ro` or `gda-mlx5` names.
    pub fn named_by(&self, value: &str) -> Option<String> {
        let value = value.trim().to_lowercase();
        if self.compiled.is_empty() {
            return Some(value);
        }
        let is_word = |(at, name): (usize, &str)| {
            !value[..at].ends_with(char::is_alphanumeric)
                && !value[at + name.len()..].starts_with(char::is_alphanumeric)
        };
        let exact = self.only(|name, _| name == value);
        exact.or_else(|| self.only(|name, _| value.match_indices(name).any(is_word)))
    }

    fn only(&self, qualifies: impl Fn(&str, &str) -> bool) -> Option<String> {
        let mut backends = self.compiled.iter().filter(|(name, row)| qualifies(name, row));
        let (first, _) = backends.next()?;
        Some(if backends.next().is_some() { SEVERAL } else { first }.into())
    }
}
