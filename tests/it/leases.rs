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

fn start_waiting(sandbox: &Sandbox, line: &str) -> Child {
    let mut child = sandbox.start(&format!("--no-banner --per-gpu 1 {line}"));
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
        "trap '' TERM; fd=2\nfor gpu in $(echo $ROCR_VISIBLE_DEVICES | tr , ' '); do\n\
         lock=\"$lock flock -n -E 99 gpu.$gpu\"; done\n\
         $lock sh -c \"touch on.$1; sleep 0.02\"; [ $? != 99 ] || touch shared",
    );
    let mut random = fastrand::Rng::with_seed(4);
    let start = |number| {
        let gpus = [1, 1, 2, 2, 4, 8][random.usize(..6)];
        sandbox.start(&format!("--per-gpu 1 --gpus {gpus} t{number} ./exclusive {number}"))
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
    assert!(!sandbox.has("shared"));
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
