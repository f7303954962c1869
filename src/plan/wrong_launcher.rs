//! Under another MPI's launcher each rank is a world of one, and most tests then pass.

use crate::base::env::Env;
use crate::base::error::WrongLauncher;
use crate::command::{Command, Launcher, Program};
use crate::probe::mpi::{self, Mpi};

/// `env` is the one that the whole command starts with. In doubt, nothing is found.
pub fn find(command: &Command, env: &Env) -> Option<WrongLauncher> {
    let job = command.job_of_several()?;
    let (launcher_mpi, foreign_mpi) = match job.family {
        Launcher::OpenMpi => (Mpi::OpenMpi, Mpi::Mpich),
        _ => (Mpi::Mpich, Mpi::OpenMpi),
    };
    let fault_of = |program: &Program| {
        let library = mpi::library_bound_to_launcher(foreign_mpi, &program.file, &program.env)?;
        Some(WrongLauncher {
            program: program.word.into(),
            library,
            library_mpi: foreign_mpi.name(),
            launcher: job.launcher_word.into(),
            launcher_mpi: launcher_mpi.name(),
        })
    };
    let fault = job.programs.iter().find_map(fault_of)?;
    let variables = [mpi::LOADER_VARIABLES, foreign_mpi.bridge_variables()].concat();
    (!job.may_change_any(&variables, env)).then_some(fault)
}
