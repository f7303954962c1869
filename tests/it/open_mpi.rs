use crate::support::{Sandbox, release};

const CPUS: &str = "grep Cpus_allowed_list /proc/self/status";

/// A sandbox, and what `CPUS` prints there in a bound rank and an unbound one.
fn bound_and_unbound() -> (Sandbox, String, String) {
    let mut sandbox = Sandbox::new();
    sandbox.set("OMPI_MCA_rmaps_base_oversubscribe", "0");
    let bound = sandbox.sh(&format!("mpirun.openmpi -n 1 {CPUS}")).exits(0).out;
    let unbound = sandbox.sh(CPUS).exits(0).out;
    assert_ne!(bound, unbound, "telling them apart takes two cores");
    (sandbox, bound, unbound)
}

#[test]
fn open_mpi_jobs_are_unbound_only_beside_another_job() {
    let (sandbox, bound, unbound) = bound_and_unbound();
    let cpus = |start: &str| sandbox.run(&format!("{start} -n 1 {CPUS}")).exits(0).out;
    assert_eq!(cpus("t mpirun.openmpi"), bound);
    let holder = sandbox.hold("held");
    assert_eq!(cpus("t mpirun.openmpi"), unbound);
    assert!(sandbox.read("t.log").contains("# OMPI_MCA_orte_tmpdir_base="));
    assert_eq!(cpus("t mpirun.openmpi --map-by :OVERSUBSCRIBE"), unbound);
    assert_eq!(cpus("t sh -c '\"$@\"' sh mpirun.openmpi"), unbound);
    assert_eq!(cpus("--no-place t mpirun.openmpi"), bound);
    release(holder);
    sandbox.sh("ls tmp").never_shows("rankshim");
}

#[test]
fn a_binding_or_mapping_stands_however_the_user_chose_it() {
    let (sandbox, bound, _) = bound_and_unbound();
    let holder = sandbox.hold("held");
    sandbox.write("tune", "-x A=b --mca hwloc_base_binding_policy core\n");
    sandbox.write("chosen", "rmaps_base_mapping_policy = slot:PE=1\n");
    let cpus = |start: &str| sandbox.run(&format!("{start} -n 1 {CPUS}")).exits(0).out;
    for start in [
        "t mpirun.openmpi --bind-to core",
        "t mpirun.openmpi --map-by core",
        "t mpirun.openmpi --mca rmaps_base_mapping_policy slot:PE=1",
        "t mpirun.openmpi --tune tune",
        "t mpirun.openmpi -am chosen",
        "t mpirun.openmpi --mca mca_base_param_files chosen",
        "OMPI_MCA_mca_base_param_files=chosen t mpirun.openmpi",
        "OMPI_MCA_hwloc_base_binding_policy=core t mpirun.openmpi",
        "t env OMPI_MCA_rmaps_base_mapping_policy=core mpirun.openmpi",
        "t sh -c 'export OMPI_MCA_rmaps_base_mapping_policy=core; \"$@\"' sh mpirun.openmpi",
        // Version 5's.
        "PRTE_MCA_rmaps_default_mapping_policy=pe-list=0,1:ordered t mpirun.openmpi",
    ] {
        assert_eq!(cpus(start), bound, "{start}");
    }
    sandbox.write("home/.openmpi/mca-params.conf", "hwloc_base_binding_policy = core\n");
    assert_eq!(cpus("t mpirun.openmpi"), bound);
    release(holder);
}

#[test]
fn set_env_joins_the_users_list_of_variables() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nset_env = { K = 'x;y' }");
    // This makes the job remote to us, though Open MPI does not read it.
    sandbox.write("hosts", "far");
    sandbox.set("HOSTFILE", "hosts");
    let both_arrive = |start: &str| {
        sandbox.run(&format!("{start} -n 1 printenv A K")).exits(0).prints_just("1\nx;y");
    };
    both_arrive("t mpirun.openmpi --mca mca_base_env_list A=1");
    both_arrive("OMPI_MCA_mca_base_env_list=A=1 t mpirun.openmpi");
    sandbox.write("home/.openmpi/mca-params.conf", "mca_base_env_list = A=1\n");
    both_arrive("t mpirun.openmpi");
}
