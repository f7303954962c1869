//! Seeded random inputs against what must always hold.

mod parsers;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use fastrand::Rng;
use rankshim::base::env::Env;
use rankshim::command::{Command, Obstacle};
use rankshim::machine::Machine;
use rankshim::record::file_stem;
use rankshim::rules::glob;
use rankshim::rules::pattern::{Matcher, required_opening};
use rankshim::verdict::Lines;
use regex::bytes::Regex;

use crate::support::Sandbox;

fn pick<'a>(random: &mut Rng, pieces: &[&'a str], most: usize) -> Vec<&'a str> {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

fn read(words: &[&str]) -> Command {
    Command::read(words.iter().map(OsString::from).collect(), &Env::default())
}

#[test]
fn the_scanner_survives_any_words_and_picks_one_of_them() {
    let words: Vec<_> = "mpirun mpiexec.hydra srun flux run jsrun aprun torchrun python -m env cmake -E timeout gdb --args \
                         sh -c -n -N -x docker apptainer exec lrun deepspeed --new -genv --mca -H --export --map-by ppr:2:node -- - : = A=b 2 0 18446744073709551615 é a "
        .split(' ')
        .collect();
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let argv = pick(&mut random, &words, 8);
        let command = read(&argv);
        command.argv_forwarding(&[("K", "v")].into(), &Env::default());
        assert!(
            command.executable().is_none_or(|word| argv.iter().any(|given| word == *given)),
            "{argv:?}"
        );
    }
}

#[test]
fn any_shell_string_is_survived_and_never_hides_its_first_job() {
    let pieces = [
        " ",
        "\n",
        ";",
        "&",
        "|",
        "(",
        ")",
        "$",
        "$(",
        "$((",
        "${",
        "}",
        "`",
        "'",
        "\"",
        "\\",
        "<",
        ">",
        "#",
        "=",
        "@",
        "1",
        "a",
        "é",
        "cd",
        "sh -c ",
        "srun ",
        "mpirun -n 2 ",
    ];
    let mut random = Rng::with_seed(9);
    for _ in 0..20_000 {
        let script = format!("mpirun -n 4 a; {}", pick(&mut random, &pieces, 10).concat());
        assert!(matches!(read(&["sh", "-c", &script]).ranks, Some(4) | None), "{script}");
    }
}

#[test]
fn options_wrappers_and_the_tests_own_arguments_change_nothing() {
    let wrappers = [
        "env -u X A=1",
        "timeout -k 1 5",
        "nice -n 3",
        "taskset -c 0",
        "valgrind -q",
        "gdb -q --args",
    ];
    let options = [
        "--mca k -1",
        "-x B=-n",
        "--oversubscribe",
        "--bind-to none",
        "--timeout 9",
        "-wdir mpirun",
    ];
    let arguments = ["-n 99", "mpirun", "-H far", "--", "env", "a:"];
    let mut random = Rng::with_seed(2);
    for _ in 0..3000 {
        let ranks = random.usize(1..100);
        let mut some = |pieces| pick(&mut random, pieces, 3).join(" ");
        let line = format!(
            "{} mpirun {} -n {ranks} {} {} ./program {}",
            some(&wrappers),
            some(&options),
            some(&options),
            some(&wrappers),
            some(&arguments)
        );
        let command = read(&line.split_whitespace().collect::<Vec<_>>());
        assert_eq!(
            (command.executable(), command.ranks, command.remote),
            (Some("./program".as_ref()), Some(ranks), false),
            "{line}"
        );
    }
}

/// `line` as it is run with the watcher `W`, or `None` if it cannot be watched.
fn watched(line: &str, variables: &[(&str, &str)]) -> Option<String> {
    let (command, env) = (read(&line.split_whitespace().collect::<Vec<_>>()), Env::default());
    if matches!(command.obstacle_to_watching(&env), Some(Obstacle::NoJob | Obstacle::InTheWay(_))) {
        return None;
    }
    let argv = command.argv_watched(&["W".into()], &variables.iter().copied().collect(), &env);
    Some(argv.join(" ".as_ref()).into_string().unwrap())
}

#[test]
fn a_watcher_stands_just_before_each_parts_command_and_changes_nothing_else() {
    let launchers: [(&str, &[&str]); 3] = [
        (
            "mpirun.openmpi",
            &["--mca k true", "-x B=-n", "-wdir /", "-H far", "--new=true", "--new 7"],
        ),
        (
            "mpiexec.hydra",
            &["-genv A true", "-env A=b", "-wdir /", "-hosts far", "-genvnone", "-l"],
        ),
        (
            "srun --job-name=j",
            &["-K0", "--export=ALL,A=b", "-D /", "-lu", "--mpi pmix", "--new -l"],
        ),
    ];
    let before = ["env -i", "env A=1", "timeout 5", "apptainer exec -e image", "docker run image"];
    let commands = [
        "true",
        "/bin/true",
        "env -i true",
        "nice -n 3 true",
        "sh -c true",
        "env mpiexec.hydra -n 2 true",
        "env docker run image true",
        "sh bind.sh ./rocshmem_tests",
    ];
    let arguments = ["-n 99", "mpirun", "--bcast", "--", "-s", "a:"];
    let mut random = Rng::with_seed(10);
    for _ in 0..3000 {
        let (launcher, options) = launchers[random.usize(..launchers.len())];
        let part = |_| {
            let (dashes, command) =
                (["", "--"][random.usize(..2)], random.choice(commands).unwrap());
            let mut some = |pieces| pick(&mut random, pieces, 2).join(" ");
            format!("{} {dashes} W {command} {}", some(options), some(&arguments))
        };
        let parts: Vec<_> = (0..3).map(part).collect();
        let parts = parts[..random.usize(1..=3)].join(" : ");
        let wanted = format!("{} {launcher} {parts}", pick(&mut random, &before, 1).concat());
        let wanted = wanted.split_whitespace().collect::<Vec<_>>().join(" ");
        let line = wanted.replace(" W ", " ");
        let named = [("SLURM_JOB_NAME", "j")];

        if !launcher.starts_with("srun") {
            assert_eq!(watched(&line, &[]).as_ref(), Some(&wanted));
        }
        // With variables to forward, each watcher still leads its command.
        let forwarding = watched(&line, &named).unwrap_or_else(|| panic!("{line}"));
        let first_words = |line: &str| -> Vec<String> {
            line.split(" W ").skip(1).map(|rest| rest.split(' ').next().unwrap().into()).collect()
        };
        assert_eq!(first_words(&forwarding), first_words(&wanted), "{forwarding}");
        let words: Vec<_> = line.split(' ').collect();
        let bare = read(&words).argv_forwarding(&named.into(), &Env::default());
        assert_eq!(*forwarding.replace(" W ", " "), bare.join(" ".as_ref()));
    }
}

#[test]
fn any_words_are_survived_and_no_watcher_is_left_without_a_command() {
    let words: Vec<_> = "-n 2 -x -genv --new -m -- - : : true true env gdb sh -c mpirun -H far"
        .split(' ')
        .collect();
    let mut random = Rng::with_seed(11);
    let mut watchable = 0;
    for _ in 0..20_000 {
        let launcher =
            random.choice(["mpirun", "mpiexec.hydra", "srun", "python -m torch.distributed.run"]);
        let line = format!("{} {}", launcher.unwrap(), pick(&mut random, &words, 6).join(" "));
        read(&line.split_whitespace().collect::<Vec<_>>()).job_of_several();
        let Some(watched) = watched(&line, &[]) else { continue };
        watchable += 1;
        assert!(watched.contains(" W ") && !watched.contains(" W : "), "{watched}");
        assert!(!watched.ends_with(" W") && !watched.contains(" W W"), "{watched}");
    }
    assert!(watchable > 1000, "{watchable}");
}

#[test]
fn a_mask_that_we_set_shows_exactly_the_chosen_devices_of_the_callers() {
    let entries = [
        "0", "1", "2", "3", "7", "9", "-1", " 2", "", "1.0", "0.1", "GPU-e090", "GPU-3e1e",
        "GPU-0093", "x",
    ];
    let mut random = Rng::with_seed(3);
    for (machine, variables) in [
        (
            "amd-mi300x-8",
            &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"][..],
        ),
        ("nvidia-no-proc-gpus", &["CUDA_VISIBLE_DEVICES"]),
        ("intel-max-1550-4", &["ZE_AFFINITY_MASK"]),
        ("tpu-v5e-8", &["TPU_VISIBLE_CHIPS"]),
        ("ipu-c2-2", &["JAX_IPU_VISIBLE_DEVICES", "JAX_IPU_DEVICE_COUNT"]),
    ] {
        let sandbox = Sandbox::on(machine);
        for _ in 0..200 {
            let mut env = Env::default();
            env.clear();
            env.set("RANKSHIM_SYSROOT", sandbox.path("root"));
            env.set("ZE_FLAT_DEVICE_HIERARCHY", ["FLAT", "COMPOSITE"][random.usize(..2)]);
            for name in pick(&mut random, variables, 2) {
                env.set(name, pick(&mut random, &entries, 4).join(","));
            }
            let machine = Machine::new(&env);
            let gpus = machine.gpus(&env, None);
            let mut chosen: Vec<_> = (0..gpus.visible.len()).filter(|_| random.bool()).collect();
            if gpus.can_reorder() {
                random.shuffle(&mut chosen);
            } else if chosen.is_empty() {
                continue;
            }
            for (name, value) in gpus.confine(&chosen, &env) {
                env.set(name, value);
            }
            let seen: Vec<_> =
                machine.gpus(&env, None).visible.iter().map(|seat| seat.index).collect();
            assert_eq!(seen, chosen.iter().map(|at| gpus.visible[*at].index).collect::<Vec<_>>());
        }
    }
}

#[test]
fn globs_agree_with_the_regexes_that_they_stand_for() {
    let mut random = Rng::with_seed(4);
    for _ in 0..400 {
        let pattern = pick(&mut random, &["a", "é", "[", "*", "?"], 5).concat();
        let regex = regex::escape(&pattern).replace(r"\*", ".*").replace(r"\?", ".");
        let regex = Regex::new(&format!("^{regex}$")).unwrap();
        for _ in 0..50 {
            let text = pick(&mut random, &["a", "é", "è", "["], 6).concat();
            assert_eq!(
                glob::matches(&pattern, &text),
                regex.is_match(text.as_bytes()),
                "{pattern} on {text}"
            );
        }
    }
}

#[test]
fn a_regex_never_matches_without_its_required_opening() {
    let pieces = [
        "a", "b", "ab", "^", "?", "*", "+", "+*", "{0}", "|", "(", ")", "(?i)", "(?x)", "[", "]",
        r"\(", r"\)", " ", "#",
    ];
    let mut random = Rng::with_seed(5);
    for _ in 0..4000 {
        let source = pick(&mut random, &pieces, 6).concat();
        let Ok(regex) = Regex::new(&source) else { continue };
        for _ in 0..20 {
            let text = pick(&mut random, &["a", "b", "A", "(", " "], 4).concat();
            assert!(
                !regex.is_match(text.as_bytes()) || text.contains(required_opening(&source)),
                "{source} on {text}"
            );
        }
    }
}

#[test]
fn durations_scale_by_their_unit_and_junk_is_refused() {
    let mut random = Rng::with_seed(6);
    for _ in 0..5000 {
        let (quarters, (unit, seconds)) =
            (random.u32(..100_000), [("", 1), ("s", 1), ("m", 60), ("h", 3600)][random.usize(..4)]);
        let parsed =
            rankshim::base::duration::parse(&format!("{}{unit}", f64::from(quarters) / 4.0));
        assert_eq!(parsed, Some(std::time::Duration::from_millis(250) * quarters * seconds));
        let junk =
            pick(&mut random, &["1", "-", ".", "e999", "inf", "nan", "s", "é", " "], 4).concat();
        assert!(rankshim::base::duration::parse(&junk).is_none() || junk.contains('1'), "{junk}");
    }
}

#[test]
fn log_names_stay_inside_the_folder_and_are_never_shared() {
    let long = "é".repeat(70);
    let pieces = ["a", "_", "/", ".", "~", "2", "-", "\n", ".failed", ".rank1", ".log", &long];
    let mut random = Rng::with_seed(7);
    let mut owners = HashMap::new();
    for _ in 0..20_000 {
        let mut name = pick(&mut random, &pieces, 5).concat().into_bytes();
        name.extend((random.u8(..20) == 0).then(|| random.u8(0xf8..)));
        let name = OsString::from_vec(name);
        let stem = file_stem(&name);
        for suffix in
            [".log", ".failed.log", ".rank1.log", "~2.log", ".rank999999~999.rankshim.json"]
        {
            let file = format!("{stem}{suffix}");
            assert!(file.len() <= 255 && !file.contains('/') && !file.starts_with('.'), "{file}");
            assert_eq!(owners.entry(file).or_insert_with(|| name.clone()), &name);
        }
    }
}

#[test]
fn output_matches_line_by_line_however_it_is_cut() {
    let mut random = Rng::with_seed(8);
    for source in ["ab", "^ab$", r"a\sb", "a[^x]b", r"\Aa\z", "^$", "b$"] {
        let (matcher, oracle) = (Matcher::new(source).unwrap(), Regex::new(source).unwrap());
        for _ in 0..2000 {
            let text = pick(&mut random, &["a", "b", " ", "\n", "\r\n"], 10).concat();
            let (mut lines, mut found, mut rest) = (Lines::default(), false, text.as_bytes());
            while !rest.is_empty() {
                let read = rest.split_off(..random.usize(1..=rest.len())).unwrap();
                lines.feed(read, |block| found |= matcher.find_line(block).is_some());
            }
            lines.finish(|block| found |= matcher.find_line(block).is_some());
            assert_eq!(
                found,
                text.lines().any(|line| oracle.is_match(line.as_bytes())),
                "{source} on {text:?}"
            );
        }
    }
}

#[test]
fn a_match_is_found_where_an_endless_line_is_cut() {
    let matcher = Matcher::new("needle").unwrap();
    let (mut lines, mut found) = (Lines::default(), false);
    for read in [&vec![b'x'; 1 << 20][..], b"nee", b"dle"] {
        lines.feed(read, |block| found |= matcher.find_line(block).is_some());
    }
    lines.finish(|block| found |= matcher.find_line(block).is_some());
    assert!(found);
}
