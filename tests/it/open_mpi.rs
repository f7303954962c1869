use crate::support::{Sandbox, release};

#[test]
fn open_mpi_jobs_are_unbound_only_beside_another_job_and_unless_the_user_chose() {
    let mut sandbox = Sandbox::new();
    sandbox.set("OMPI_MCA_rmaps_base_oversubscribe", "0");
    let cpus = "grep Cpus_allowed_list /proc/self/status";
    let all = sandbox.sh(cpus).out;
    let bound = sandbox.sh(&format!("mpirun.openmpi -n 1 {cpus}")).out;
    let wrapped = |start: &str| sandbox.run(&format!("{start} -n 1 {cpus}")).exits(0).out;
    assert_eq!(wrapped("t mpirun.openmpi"), bound);
    let holder = sandbox.hold("held");
    assert_eq!(wrapped("t mpirun.openmpi"), all);
    assert!(sandbox.read("t.log").contains("# OMPI_MCA_orte_tmpdir_base="));
    assert_eq!(wrapped("t mpirun.openmpi --bind-to core"), bound);
    assert_eq!(wrapped("OMPI_MCA_hwloc_base_binding_policy=core t mpirun.openmpi"), bound);
    assert_eq!(wrapped("--no-place t mpirun.openmpi"), bound);
    sandbox.write("home/.openmpi/mca-params.conf", "hwloc_base_binding_policy = core\n");
    assert_eq!(wrapped("t mpirun.openmpi"), bound);
    release(holder);
    sandbox.sh("ls tmp").never_shows("rankshim");
}
