//! The inside of the `rankshim` command; `docs/architecture.md` is the map.
//!
//! What is public here is so for the fuzz targets and property tests. The stable interface is the
//! command line.

pub mod base;
mod cases;
mod cli;
pub mod command;
mod lease;
pub mod machine;
mod plan;
mod probe;
mod process;
mod rank;
pub mod record;
pub mod roster;
pub mod rules;
mod run;
mod supervise;
pub mod tools;
pub mod verdict;

use base::console;
use base::env::Env;
use base::error::Result;
pub use base::exit::Exit;
pub use cases::gtest;
use cli::options::Options;
pub use cli::options::log_limit;
use cli::{Invocation, Mode};
use plan::{Site, Test};

/// Runs the command line of this process and ends the process.
pub fn main() -> ! {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let exit = match words.split_first() {
        // A watcher leaves its signals and descriptors as they are, for the rank to inherit.
        Some((flag, rest)) if flag == roster::Brief::FLAG => rank::watch(rest),
        _ => {
            process::prepare();
            cli::parse(words).and_then(dispatch)
        }
    };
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
        Mode::Help => console::print(include_str!("cli/help.txt")),
        Mode::Version => console::print(concat!("rankshim ", env!("CARGO_PKG_VERSION"), "\n")),
        Mode::CmakeModule => console::print(include_str!("../cmake/Rankshim.cmake")),
        Mode::Devices => tools::devices::devices(&site.machine, &env, &options()?, call.format),
        Mode::Workers => tools::devices::workers(&site.machine, &env, &options()?),
        Mode::ResourceSpec => tools::devices::resource_spec(&site.machine, &env, &options()?),
        Mode::Serve => cases::serve(&site),
        Mode::CheckRules => tools::audit::check(&call, &options()?, &site),
        Mode::Report(folder) => tools::report::print(folder, &call),
        Mode::Matrix(file) if call.explain => tools::matrix::explain(file, &call, &site),
        Mode::Matrix(file) => tools::matrix::run(file, &call, &site),
        Mode::Test if call.explain => tools::explain::print(&call, &site),
        Mode::Test => {
            let (options, mistake) = Options::resolve_what_is_valid(&call.flags, &env);
            let test = Test::new(call.name, call.command, env, options)?;
            let outcome = match mistake {
                Some(mistake) => run::refuse(&test, mistake),
                None if test.options.gtest => cases::gtest::run(&test, &site),
                None => run::only_test(&test, &site),
            };
            Ok(outcome.exit)
        }
    }
}
