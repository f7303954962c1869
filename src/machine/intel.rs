//! Intel GPUs: DRM render nodes, their tiles, and Level Zero's mask.

use std::path::Path;

use super::device::Device;
use super::gpus::{Driver, Gpus, Variables};
use super::mask::{VisibleDevice, leading_integer};
use super::scan::Scan;
use super::sysroot::{Sysroot, row_for};
use crate::base::env::Env;
use crate::base::sort;

const MASK: &str = "ZE_AFFINITY_MASK";
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
const DRIVERS: [&str; 2] = ["i915", "xe"];
const INTEGRATED: &str = "0000:00:02.0";
const MEMORY_QUERY: &str = "xpu-smi discovery --dump 16";

pub struct Intel;

impl Driver for Intel {
    fn variables(&self) -> &'static [&'static str] {
        &[MASK, HIERARCHY]
    }

    fn masks(&self) -> &'static [&'static str] {
        &[MASK]
    }

    fn scan(&self, root: &Sysroot, env: &Env) -> Scan {
        let mut scan = cards(root);
        let flat = is_flat(&scan.devices, env);
        for (card, whole) in std::mem::take(&mut scan.devices).into_iter().enumerate() {
            // The first tile goes by the card's name.
            let other_tiles = (1..whole.tiles).map(|tile| format!("{} tile {tile}", whole.id));
            let other_tiles: Vec<_> = other_tiles.collect();
            if flat {
                scan.devices.push(Device { card, ..whole.clone() });
                let tile = |id| Device { id, card, ..whole.clone() };
                scan.devices.extend(other_tiles.into_iter().map(tile));
            } else {
                scan.devices.push(Device { card, covers: other_tiles, ..whole });
            }
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice> {
        let Some(list) = env.text(MASK) else { return VisibleDevice::all(devices.len()) };
        let numbers =
            |entry: &str| entry.split('.').map(leading_integer).collect::<Option<Vec<_>>>();
        let entries = list.split(',').filter(|entry| !entry.is_empty()).map(numbers);
        // The runtime throws on text that is no number.
        let entries = entries.collect::<Option<Vec<_>>>().unwrap_or_default();
        let flat = is_flat(devices, env);
        let visible = |(index, device): (usize, &Device)| {
            let naming = entries.iter().filter_map(|entry| match entry[..] {
                [whole] if whole == index as i64 => Some(whole.to_string()),
                [card, tile]
                    if card == index as i64
                        && !flat
                        && (0..device.tiles as i64).contains(&tile) =>
                {
                    Some(format!("{card}.{tile}"))
                }
                _ => None,
            });
            Some(VisibleDevice { index, entry: crate::base::text::join(naming, ",") })
                .filter(|s| !s.entry.is_empty())
        };
        devices.iter().enumerate().filter_map(visible).collect()
    }

    fn confine(&self, _: &Gpus, chosen: &[&VisibleDevice], _: &Env) -> Variables {
        // An empty mask would hide nothing.
        vec![(MASK, if chosen.is_empty() { "-1".into() } else { VisibleDevice::mask(chosen) })]
    }

    fn memory_mib(&self, gpus: &Gpus, index: usize) -> Option<u64> {
        let answer = gpus.root.ask(MEMORY_QUERY, &gpus.devices).text()?;
        let rows: Vec<_> = answer.lines().filter_map(mebibytes).collect();
        let card = gpus.devices[index].card;
        let sharing = gpus.devices.iter().filter(|device| device.card == card).count();
        Some(row_for(&rows, card, gpus.devices.last()?.card + 1)? / sharing as u64)
    }
}

/// A row such as `"131072.00 MiB"`.
fn mebibytes(row: &str) -> Option<u64> {
    leading_integer(row.trim_start_matches('"'))?.try_into().ok()
}

fn is_flat(devices: &[Device], env: &Env) -> bool {
    match env.text(HIERARCHY).as_deref() {
        Some("FLAT" | "COMBINED") => true,
        Some("COMPOSITE") => false,
        _ => devices.iter().any(|device| device.tiles > 1),
    }
}

fn cards(root: &Sysroot) -> Scan {
    // Another vendor's machine can have 64 render nodes; do not ask each of them.
    let drivers = Path::new("sys/bus/pci/drivers");
    if !DRIVERS.iter().any(|name| root.exists(drivers.join(name))) {
        if root.is_wsl() {
            return Scan::counted_by_tool(root.ask(MEMORY_QUERY, &[]), "intel", |row| {
                mebibytes(row).is_some()
            });
        } else if root.exists(drivers) {
            return Scan::default();
        }
    }
    let card = |minor| {
        // A chain of links leads to it, so it is walked once.
        let path = format!("sys/class/drm/renderD{minor}/device");
        let device = root.within(&path);
        let driver = device.link_name("driver").filter(|name| DRIVERS.contains(&&**name))?;
        let address = root.link_name(&path).filter(|_| device.holds("vendor", "0x8086"))?;
        let tiles = if driver == "xe" {
            device.numbered(".", "tile").len()
        } else {
            let primary = device.numbered("drm", "card");
            primary.first().map_or(0, |n| device.numbered(format!("drm/card{n}/gt"), "gt").len())
        };
        Some((Device { tiles: tiles.max(1), ..Device::named(address) }, minor))
    };
    let mut cards: Vec<_> =
        root.numbered("sys/class/drm", "renderD").into_iter().filter_map(card).collect();
    sort::by(&mut cards, |a, b| a.0.id.cmp(&b.0.id));
    let mut scan = Scan::default();
    for (card, minor) in cards {
        let access = match card.id.as_str() {
            INTEGRATED => Err("an integrated GPU is not counted".into()),
            _ => root.may_use(&format!("dev/dri/renderD{minor}")),
        };
        scan.add(card, access);
    }
    scan
}
