//! `--devices`, `--workers` and `--resource-spec`.

use std::num::NonZeroUsize;

use serde::Serialize;
use serde_json::json;

use crate::base::env::Env;
use crate::base::error::{Error, MachineFault, Result};
use crate::base::exit::Exit;
use crate::base::{console, sort, text};
use crate::cli::Format;
use crate::cli::options::Options;
use crate::machine::{Device, Gpus, Machine, Variables, Vendor};

#[derive(Default, Serialize)]
struct Row<'a> {
    /// The number that a test would know it by.
    position: Option<usize>,
    /// Its number with no mask set, as records give it.
    index: Option<usize>,
    id: &'a str,
    uuid: Option<&'a str>,
    arch: Option<String>,
    memory_mib: Option<u64>,
    usable: bool,
    reason: Option<String>,
}

fn rows(gpus: &Gpus) -> Vec<Row<'_>> {
    let row = |(index, device)| {
        let Device { id, uuid, .. }: &Device = device;
        let position = gpus.visible.iter().position(|visible| visible.index == index);
        Row {
            position,
            index: Some(index),
            id,
            uuid: uuid.as_deref(),
            arch: gpus.arch_of(index),
            memory_mib: gpus.memory_mib_of(index),
            usable: position.is_some(),
            reason: gpus
                .hiding_masks()
                .filter(|_| position.is_none())
                .map(|m| format!("hidden by {m}")),
        }
    };
    let mut rows: Vec<_> = gpus.devices.iter().enumerate().map(row).collect();
    sort::by_key(&mut rows, |row| row.position.unwrap_or(usize::MAX));
    let denied = gpus.denied.iter();
    rows.extend(denied.map(|d| Row { id: &d.id, reason: Some(d.why.clone()), ..Row::default() }));
    rows
}

pub fn devices(machine: &Machine, env: &Env, options: &Options, format: Format) -> Result<Exit> {
    let gpus = machine.gpus(env, options.vendor);
    let (rows, shm_mib) = (rows(&gpus), machine.shm().size_mib);
    if format == Format::Json {
        let spread = |position| {
            let order = gpus.positions_starting_with(&[position]);
            if gpus.can_reorder() { gpus.confine(&order, env) } else { Vec::new() }
        };
        let object = |variables: Variables| {
            variables.into_iter().collect::<std::collections::BTreeMap<_, _>>()
        };
        let pin = |position| {
            let mut variables = gpus.confine(&[position], env);
            variables.extend(gpus.order_variable());
            variables
        };
        let placements = (0..gpus.visible.len())
            .map(|at| json!({ "pin": object(pin(at)), "spread": object(spread(at)) }));
        let (usable, unusable): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.usable);
        let summary = json!({
            "vendor": gpus.vendor.map(Vendor::name),
            "count": gpus.count(),
            "memory_mib": gpus.memory_mib(),
            "arch": gpus.arch(),
            "shm_mib": shm_mib,
            "devices": usable,
            "unusable": unusable,
            "placements": placements.collect::<Vec<_>>(),
        });
        return console::output(|out| console::json_line(out, &summary));
    }
    let cell = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    let cells = rows.into_iter().map(|row| {
        [
            cell(row.position.map(|position| position.to_string())),
            row.id.into(),
            cell(row.arch),
            cell(row.memory_mib.map(|mib| format!("{mib} MiB"))),
            row.reason.unwrap_or_else(|| "usable".into()),
        ]
    });
    let header = ["GPU", "DEVICE", "ARCH", "MEMORY", "STATE"].map(String::from);
    let table: Vec<_> = [header].into_iter().chain(cells).collect();
    let headline = match (gpus.count(), gpus.vendor) {
        (None, _) => "an unknown number of devices".into(),
        (_, None) => "no usable accelerator".into(),
        (Some(count), Some(vendor)) => {
            text::count(count, &format!("usable {} device", vendor.name()))
        }
    };
    let table = if table.len() > 1 { text::table(&table) } else { String::new() };
    console::print(&format!("{headline}; /dev/shm holds {shm_mib} MiB\n{table}"))
}

pub fn workers(machine: &Machine, env: &Env, options: &Options) -> Result<Exit> {
    const GPU_GIB_IF_UNKNOWN: u64 = 16;
    const GPU_GIB_A_WORKER: u64 = 2;
    const HOST_GIB_A_WORKER: u64 = 6;
    let nearest_gib = |mib: u64| (mib + 512) >> 10;

    let gpus = machine.gpus(env, options.vendor);
    let by_gpus = gpus.count().filter(|count| *count > 0).map(|count| {
        let gib = gpus.memory_mib().map_or(GPU_GIB_IF_UNKNOWN, nearest_gib);
        count as u64 * (gib / GPU_GIB_A_WORKER).clamp(4, 16)
    });
    let by_memory = nearest_gib(machine.memory_mib()) / HOST_GIB_A_WORKER;
    let workers = machine.cores().min(by_memory).min(by_gpus.unwrap_or(u64::MAX));
    console::print(&format!("{}\n", workers.max(1)))
}

pub fn resource_spec(machine: &Machine, env: &Env, options: &Options) -> Result<Exit> {
    let count = machine.gpus(env, options.vendor).count();
    let count = count.ok_or(Error::Machine(MachineFault::Uncounted))?;
    let slots = options.per_gpu.map_or(1, NonZeroUsize::get);
    let gpus: Vec<_> =
        (0..count).map(|id| json!({ "id": id.to_string(), "slots": slots })).collect();
    let spec = json!({ "version": { "major": 1, "minor": 0 }, "local": [{ "gpus": gpus }] });
    console::print(&format!("{spec:#}\n"))
}
