//! Forked ranks, beside PyTorch's own classes for distributed tests.

use crate::bench::{Bench, row};
use crate::race::race;
use crate::support::PROJECT;

/// torch asks the name server about each address, and a lost answer costs seconds.
const OFFLINE: &str = "/usr/bin/unshare -rn sh -c 'ip link set lo up && exec \"$@\"' sh";

const FORKED: &str = "
class Base:
    def setup_method(self): dist.init_process_group('gloo')
    def teardown_method(self): dist.destroy_process_group()
";
const CONTINUOUS: &str = "
from torch.testing._internal import common_distributed
class Base:
    world_size = 2
    @classmethod
    def backend_str(cls): return 'gloo'
";
const SPAWNED: &str = "
from torch.testing._internal import common_distributed
class Base:
    world_size = 2
    def setUp(self):
        super().setUp()
        self._spawn_processes()
    def run_test(self, *arguments):
        store = dist.FileStore(self.file_name, 2)
        dist.init_process_group('gloo', store=store, rank=self.rank, world_size=2)
        super().run_test(*arguments)
";

pub fn run(bench: &Bench) {
    let Ok(python) = std::env::var("TORCH_PYTHON") else {
        return eprintln!(
            "set TORCH_PYTHON to a Python with PyTorch 2.8 or later, pytest and expecttest"
        );
    };
    let sandbox = &bench.sandbox;
    sandbox.sh(&format!("mkdir plugin; cp -r {PROJECT}/python/rankshim plugin")).exits(0);
    let pytest = |file: &str, base: &str, parent: &str, flags: &str| {
        sandbox.write(file, suite(base, parent));
        let mut runner = bench.runner(&format!("{OFFLINE} {python} -m pytest {flags} {file}"));
        runner.command.env("PYTHONPATH", sandbox.path("plugin")).env("GLOO_SOCKET_IFNAME", "lo");
        runner
    };
    let ours = "-p rankshim.plugin --rankshim-ranks 2 --rankshim-launcher fork";
    let [forked, continuous] = race(
        3,
        [
            pytest("test_forked.py", FORKED, "", ours),
            pytest("test_reused.py", CONTINUOUS, "common_distributed.MultiProcContinuousTest", ""),
        ],
        || (),
    );
    let spawned = pytest("test_spawned.py", SPAWNED, "common_distributed.MultiProcessTestCase", "");
    let [spawned] = race(1, [spawned], || ());
    row("30 gloo tests in six classes, forked", forked, "`MultiProcContinuousTest`", continuous);
    row("the same", forked, "`MultiProcessTestCase`", spawned);
}

fn suite(base: &str, parent: &str) -> String {
    let test = |number| {
        format!(
            "    def test_{number}(self):\n        total = torch.ones(8)\n        \
             dist.all_reduce(total)\n        assert total.sum() == 16\n"
        )
    };
    let tests: String = (0..5).map(test).collect();
    let classes = (0..6).map(|number| format!("class Test{number}(Base, {parent}):\n{tests}"));
    format!("import torch, torch.distributed as dist\n{base}{}", classes.collect::<String>())
}
