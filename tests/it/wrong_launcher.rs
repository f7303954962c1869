//! A program under the launcher of an MPI that it does not use.
