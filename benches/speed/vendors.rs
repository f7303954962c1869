//! The overhead on other vendors' machines.

use crate::bench::{Bench, row};

pub fn run(bench: &Bench) {
    for machine in ["nvidia-h100-8", "intel-max-1550-4", "tpu-v5e-8", "ipu-c2-2", "cpu-only-bmc"] {
        let bench = Bench::on(machine, bench.baseline);
        let has_no_gpu = machine.starts_with("cpu");
        for number in (0..300).filter(|_| has_no_gpu) {
            bench.sandbox.write(
                &format!("root/sys/bus/pci/devices/{number:04x}:10:00.0/vendor"),
                "0x8086\n",
            );
        }
        let [ours, baseline, _] = bench.wrappers("", "put_n2_w1_z1");
        let machine =
            if has_no_gpu { "300 PCI devices and no GPU".into() } else { format!("`{machine}`") };
        row(&format!("overhead on {machine}"), ours, "baseline", baseline);
    }
}
