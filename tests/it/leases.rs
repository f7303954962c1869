use std::io::{BufRead, BufReader};
use std::process::Child;

use rustix::process::Signal;
use serde_json::json;

use crate::placement::SHOW_MASK;
use crate::support::fixtures::EIGHT_GPUS;
use crate::support::{Sandbox, await_that, finish, release, signal};

#[test]
fn a_lease_is_on_the_physical_device_whatever_the_mask_calls_it() {
    let sandbox = Sandbox::on("nvidia-h100-8");
    let devices = sandbox.run("CUDA_VISIBLE_DEVICES=GPU-e090 --devices --format json").json();
    let index = devices["devices"][0]["index"].as_u64().unwrap();
    let holder = sandbox.hold("CUDA_VISIBLE_DEVICES=GPU-e090 --gpus 1 held");
    let other = (index + 1) % 8;
    let line =
        format!("CUDA_VISIBLE_DEVICES={index},{other} --gpus 1 t printenv CUDA_VISIBLE_DEVICES");
    sandbox.run(&line).prints_just(&other.to_string());
    release(holder);
}

#[test]
fn an_inner_rankshim_works_within_the_outer_lease() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 2 held");
    for outer in ["--gpus 2 outer", "outer_n2_w1_z1"] {
        sandbox
            .run(&format!(
                "RANKSHIM_PER_GPU=1 {outer} sh -c \"rankshim --gpus 2 inner {SHOW_MASK}\""
            ))
            .exits(0);
        assert_eq!(sandbox.record("inner")["gpus"], json!([2, 3]));
    }
    let nested = format!(
        "RANKSHIM_PER_GPU=1 --gpus 2 a rankshim --gpus 2 b rankshim --gpus 1 c {SHOW_MASK}"
    );
    sandbox.run(&nested).exits(0).prints_just("2");
    release(holder);
}

pub fn start_waiting(sandbox: &Sandbox, line: &str) -> Child {
    let mut child = sandbox.shim(&format!("--no-banner --per-gpu 1 {line}")).spawn().unwrap();
    let mut announcement = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
    assert!(announcement.contains("waiting for"), "{announcement}");
    child
}

#[test]
fn waiting_is_in_order_announced_once_and_not_timed() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    let large = start_waiting(&sandbox, "--timeout 1 --gpus 8 large sh -c 'echo large >> order'");
    let cancelled = start_waiting(&sandbox, "--gpus 1 cancelled true");
    let small = start_waiting(&sandbox, "--gpus 1 small sh -c 'echo small >> order'");
    signal(&cancelled, Signal::TERM);
    finish(cancelled).dies_of(Signal::TERM);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    release(holder);
    finish(large).exits(0).never_shows("waiting");
    finish(small).exits(0);
    assert_eq!(
        (&*sandbox.read("order"), &*sandbox.verdict("cancelled")),
        ("large\nsmall\n", "cancelled")
    );
}

#[test]
fn two_hundred_contending_runs_never_share_a_gpu() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    // A kernel lock for each GPU lasts exactly as long as the stand-in does.
    sandbox.script(
        "exclusive",
        "trap '' TERM; gpus=$(echo $ROCR_VISIBLE_DEVICES | tr , ' ')\n\
         [ $(echo $gpus | wc -w) = $2 ] || touch wrong_count\n\
         for gpu in $gpus; do lock=\"$lock flock -n -E 99 gpu.$gpu\"; done\n\
         $lock sh -c \"touch on.$1; sleep 0.02\"; [ $? != 99 ] || touch shared",
    );
    let mut random = fastrand::Rng::with_seed(4);
    let start = |number| {
        let gpus = [1, 1, 2, 2, 4, 8][random.usize(..6)];
        sandbox.start(&format!("--per-gpu 1 --gpus {gpus} t{number} ./exclusive {number} {gpus}"))
    };
    let runs: Vec<_> = (0..200).map(start).collect();
    runs.iter().skip(5).step_by(10).for_each(|run| signal(run, Signal::KILL));
    let mut victims: Vec<_> = (0..200).step_by(10).collect();
    await_that("each victim to be killed on its GPUs", || {
        for number in victims.extract_if(.., |number| sandbox.has(&format!("on.{number}"))) {
            signal(&runs[number], Signal::KILL);
        }
        victims.is_empty()
    });
    for (number, run) in runs.into_iter().enumerate() {
        let ran = finish(run);
        assert!(
            number % 5 == 0 || (ran.code == Some(0) && sandbox.has(&format!("on.{number}"))),
            "{ran:?}"
        );
    }
    assert!(!sandbox.has("shared") && !sandbox.has("wrong_count"));
    assert!((0..8).all(|gpu| sandbox.has(&format!("gpu.{gpu}"))));
}

#[test]
fn leases_leave_nothing_on_disk_and_their_trouble_is_one_warning() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    sandbox.sh("ls -A locks").prints_just("");
    release(holder);
    sandbox.write("planted", "mine");
    sandbox
        .run(&format!("RANKSHIM_LOCK_DIR=planted --gpus 2 t {SHOW_MASK}"))
        .exits(0)
        .warns(1)
        .prints_just("0,1");
    assert_eq!(sandbox.read("planted"), "mine");
}

#[test]
fn a_stopped_waiter_is_passed_over_and_goes_on_later() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    let stopped = start_waiting(&sandbox, "--gpus 8 stopped true");
    let behind = start_waiting(&sandbox, "--gpus 1 behind true");
    signal(&stopped, Signal::STOP);
    finish(behind).exits(0);
    release(holder);
    signal(&stopped, Signal::CONT);
    finish(stopped).exits(0);
}

#[test]
fn whoever_keeps_the_folder_locked_only_delays_a_lease() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let holder = sandbox.hold("--gpus 1 held");
    let folder = std::fs::File::open(sandbox.path("locks")).unwrap();
    folder.lock().unwrap();
    sandbox.run(&format!("--per-gpu 1 --gpus 1 t {SHOW_MASK}")).warns(0).prints_just("1");
    release(holder);
}

#[test]
fn an_inner_run_leases_what_the_outer_one_lacks() {
    let sandbox = Sandbox::on(EIGHT_GPUS);
    let neighbour = sandbox.hold("--gpus 1 neighbour");
    let nested = sandbox.hold("--ranks-per-gpu 1 outer rankshim --gpus 7 inner");
    let other = start_waiting(&sandbox, "--gpus 2 other true");
    release(nested);
    finish(other).exits(0);
    release(neighbour);
    assert_eq!(sandbox.record("outer")["gpus"], json!([1]));
    assert_eq!(sandbox.record("inner")["gpus"], json!([1, 2, 3, 4, 5, 6, 7]));
}

#[test]
fn inner_runs_that_need_each_others_outer_gpus_take_turns() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    sandbox.set("RANKSHIM_PER_GPU", "1");
    sandbox.script("alone", "mkdir busy && sleep 0.1 && rmdir busy");
    sandbox.script(
        "suite",
        "touch ready.$1; until [ -e go ]; do sleep 0.01; done\n\
         rankshim --gpus 8 first$1 ./alone && rankshim --gpus 8 second$1 ./alone",
    );
    let start = |n| sandbox.start(&format!("--ranks-per-gpu 1 suite{n} ./suite {n}"));
    let suites: Vec<_> = (0..3).map(start).collect();
    (0..3).for_each(|n| sandbox.await_file(&format!("ready.{n}")));
    // It is first in the queue, and waits for the suites to end.
    let stranger = start_waiting(&sandbox, "--gpus 8 stranger ./alone");
    sandbox.write("go", "");
    for run in suites.into_iter().chain([stranger]) {
        finish(run).exits(0);
    }
}

#[test]
fn a_card_collides_with_each_of_its_tiles() {
    let sandbox = Sandbox::on("intel-max-1550-4");
    let card = sandbox.hold("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE --gpus 1 card");
    sandbox.run("--gpus 1 t printenv ZE_AFFINITY_MASK").prints_just("2");
    release(card);
    let tile = sandbox.hold("ZE_AFFINITY_MASK=1 --gpus 1 tile");
    sandbox
        .run("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE --gpus 1 t printenv ZE_AFFINITY_MASK")
        .prints_just("1");
    release(tile);
}

#[test]
fn an_inner_run_finds_the_outer_lease_where_proc_cannot_show_it() {
    let mut sandbox = Sandbox::on(EIGHT_GPUS);
    if sandbox.sh("unshare -rmpf true").code != Some(0) {
        return eprintln!("skipped: this machine allows no user namespaces");
    }
    sandbox.script("without_proc", "mount -t tmpfs none /proc && exec \"$@\"");
    let inner = "rankshim --per-gpu 1 --gpus 8 inner true";
    for hiding in ["unshare -rm ./without_proc", "unshare -rpf"] {
        sandbox.sh(&format!("{hiding} rankshim --gpus 8 outer env {inner}")).exits(0);
    }
    sandbox.set("RANKSHIM_PER_GPU", "1");
    sandbox.run(&format!("--gpus 8 outer unshare -rpf {inner}")).exits(0).never_shows("waiting");
}
