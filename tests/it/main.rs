//! rankshim as its users meet it. Fixtures stand in for GPUs, vendors' tools and `rocshmem_info`;
//! CMake, CTest, GoogleTest, Open MPI, MPICH, Slurm and the debuggers are real.

mod audit;
mod backend;
mod cli;
mod cmake;
mod endings;
mod fit;
mod hangs;
mod launchers;
mod leases;
mod logs;
mod machines;
mod matrix;
mod mpi;
mod open_mpi;
mod output;
mod output_rules;
mod placement;
mod properties;
mod report;
mod rules;
mod slurm;
mod support;
mod surroundings;
mod terminal;
mod verdicts;
