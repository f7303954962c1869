//! Where in a rules file something was written.

use std::fmt;
use std::path::Path;
use std::rc::Rc;

use crate::base::error::Result;

#[derive(Clone, serde::Serialize)]
pub struct Origin {
    #[serde(serialize_with = "lossy")]
    pub file: Rc<Path>,
    pub line: usize,
}

fn lossy<S: serde::Serializer>(path: &Rc<Path>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}
