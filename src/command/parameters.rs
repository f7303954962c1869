//! Open MPI's MCA parameters, wherever the user gave them.

use std::path::{Path, PathBuf};

use super::line::Command;
use crate::base::env::Env;
use crate::base::text;

/// Parameters whose values are lists of more files. The last two are `--tune` and `-am`.
const NAMING_FILES: [&str; 5] = [
    "mca_base_override_param_file",
    "mca_base_param_files",
    "mca_param_files",
    "mca_base_envar_file_prefix",
    "mca_base_param_file_prefix",
];

pub struct Parameters<'a> {
    command: &'a Command,
    env: &'a Env,
    /// Names and values, the strongest file first.
    in_files: Vec<(String, String)>,
    /// A file that the user named could not be read, so it may set anything.
    pub are_incomplete: bool,
}

impl<'a> Parameters<'a> {
    /// `env` is the one that the whole command starts with.
    pub fn read(command: &'a Command, env: &'a Env) -> Self {
        let mut parameters = Self { command, env, in_files: Vec::new(), are_incomplete: false };
        let prefix = parameters.installation();
        let named = NAMING_FILES.iter().flat_map(|name| parameters.all(name));
        let lists: Vec<_> = named.collect();
        for name in lists.iter().flat_map(|list| list.split([',', ':'])) {
            let shipped = prefix.join("share/openmpi/amca-param-sets").join(name);
            let is_read = parameters.add_file(&command.launcher_env.path(name))
                || parameters.add_file(&shipped);
            parameters.are_incomplete |= !is_read;
        }
        for file in parameters.default_files(&prefix) {
            parameters.add_file(&file);
        }
        parameters
    }

    /// Every value that was given for `name`, the one that wins first.
    pub fn all(&self, name: &str) -> Vec<String> {
        let is_it = |given: &str| given == name || given.strip_prefix("prte_") == Some(name);
        let on_line = self.command.parameters.iter().filter(|given| is_it(&given.name));
        let variables = ["OMPI_MCA_", "PRTE_MCA_", "PRTE_MCA_prte_"].map(|p| format!("{p}{name}"));
        let in_variables = variables.iter().filter_map(|variable| self.variable(variable));
        let in_files = self.in_files.iter().filter(|(given, _)| is_it(given));
        let values = on_line.map(|given| given.value.clone()).chain(in_variables);
        values.chain(in_files.map(|(_, value)| value.clone())).collect()
    }

    /// The index of the word that holds the value, if it is on the command line.
    pub fn word_of(&self, name: &str) -> Option<usize> {
        self.command.parameters.iter().find(|given| given.name == name).map(|given| given.at)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.command.launcher_env.text(name).or_else(|| self.env.text(name))
    }

    fn installation(&self) -> PathBuf {
        let above_launcher = || Some(self.command.launcher_file()?.ancestors().nth(2)?.into());
        self.variable("OPAL_PREFIX").map(PathBuf::from).or_else(above_launcher).unwrap_or_default()
    }

    /// The user's and the site's files.
    fn default_files(&self, prefix: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        if let Some(home) = self.variable("HOME").map(PathBuf::from) {
            files.extend([".openmpi", ".prte"].map(|of| home.join(of).join("mca-params.conf")));
        }
        let site = match (self.variable("OPAL_SYSCONFDIR"), prefix.to_str()) {
            (Some(folder), _) => folder.into(),
            // Debian's and Fedora's packages.
            (_, Some("/usr")) => "/etc/openmpi".into(),
            (_, Some("/usr/lib64/openmpi")) => {
                format!("/etc/openmpi-{}", std::env::consts::ARCH).into()
            }
            _ => prefix.join("etc"),
        };
        let names =
            ["openmpi-mca-params-override.conf", "openmpi-mca-params.conf", "prte-mca-params.conf"];
        files.extend(names.map(|name| site.join(name)));
        files
    }

    /// Lines of `name = value`, or of options such as `-mca name value`.
    fn add_file(&mut self, file: &Path) -> bool {
        // To read a pipe would be to take it from the launcher.
        let read = file.is_file().then(|| std::fs::read(file));
        let Some(Ok(bytes)) = read else { return false };
        let mut add = |name: &str, value: &str| {
            self.in_files.push((name.trim().into(), value.trim().trim_matches(['"', '\'']).into()));
        };
        for line in text::content_lines(&String::from_utf8_lossy(&bytes)) {
            if line.starts_with('-') {
                let words: Vec<_> = line.split_whitespace().collect();
                for option in words.windows(3).filter(|option| option[0].ends_with("mca")) {
                    add(option[1], option[2]);
                }
            } else if let Some((name, value)) = line.split_once('=') {
                add(name, value);
            }
        }
        true
    }
}
