//! The inside of the `rankshim` command; `docs/architecture.md` is the map.
//!
//! What is public here is so for the fuzz targets and property tests. The stable interface is the
//! command line.

mod backend;
mod cache;
mod cli;
pub mod command;
mod console;
pub mod duration;
pub mod env;
mod error;
mod exit;
mod explain;
mod facts;
mod fit;
pub mod machine;
mod options;
mod plan;
mod probe;
mod process;
mod record;
pub mod rules;
pub mod run;
pub mod suite;
#[allow(unsafe_code)]
mod sys;
mod text;

use cli::{Invocation, Mode};
use env::Env;
use error::Result;
use exit::Exit;
use facts::{Site, Test};
use options::Options;
use run::{Outcome, Run};

/// Runs the command line of this process and ends the process.
pub fn main() -> ! {
    process::prepare();
    let exit = cli::parse(std::env::args_os().skip(1)).and_then(dispatch);
    exit.unwrap_or_else(|error| {
        console::note(error);
        Exit::ERROR
    })
    .leave()
}

fn dispatch(call: Invocation) -> Result<Exit> {
    let env = Env::default();
    let options = || Options::resolve(&call.flags, &env);
    let site = Site::new(&env);
    match &call.mode {
        Mode::Help => console::print(include_str!("help.txt")),
        Mode::Version => console::print(concat!("rankshim ", env!("CARGO_PKG_VERSION"), "\n")),
        Mode::CmakeModule => console::print(include_str!("../cmake/Rankshim.cmake")),
        Mode::Devices => machine::show::devices(&site.machine, &env, &options()?, call.format),
        Mode::Workers => machine::show::workers(&site.machine, &env, &options()?),
        Mode::ResourceSpec => machine::show::resource_spec(&site.machine, &env, &options()?),
        Mode::CheckRules => suite::audit::check(&call, &options()?, &site),
        Mode::Report(folder) => suite::report::print(folder, &call),
        Mode::Matrix(file) if call.explain => suite::matrix::explain(file, &call, &site),
        Mode::Matrix(file) => suite::matrix::run(file, &call, &site),
        Mode::Test if call.explain => explain::print(&call, &site),
        Mode::Test => {
            let (options, mistake) = Options::resolve_what_is_valid(&call.flags, &env);
            let test = Test::new(call.name, call.command, env, options)?;
            let outcome = match mistake {
                Some(mistake) => Run::begin(&test).end_unrun(Outcome::error(mistake)),
                None => run::test(&test, &site),
            };
            Ok(outcome.exit)
        }
    }
}
