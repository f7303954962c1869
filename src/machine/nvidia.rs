//! NVIDIA GPUs: device nodes, `/proc/driver/nvidia`, and CUDA's mask.

use super::device::Device;
use super::gpus::{Driver, Gpus, Variables};
use super::mask::{VisibleDevice, leading_integer, mask};
use super::scan::Scan;
use super::sysroot::{Sysroot, ToolAnswer, row_for};
use crate::base::env::Env;
use crate::probe::cache;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ORDER: &str = "CUDA_DEVICE_ORDER";
const PCI_ORDER: &str = "PCI_BUS_ID";
const GPUS: &str = "proc/driver/nvidia/gpus";
const QUERY: &str = "nvidia-smi --query-gpu=memory.total,compute_cap --format=csv,noheader";

pub struct Nvidia;

impl Driver for Nvidia {
    fn variables(&self) -> &'static [&'static str] {
        &[CUDA, ORDER]
    }

    fn masks(&self) -> &'static [&'static str] {
        &[CUDA]
    }

    fn scan(&self, root: &Sysroot, env: &Env) -> Scan {
        let list = mask(env, CUDA).unwrap_or_default();
        let mut scan = match root.numbered_nodes("nvidia") {
            minors if !minors.is_empty() => from_nodes(root, &minors, list.contains("GPU-")),
            // A headless host has no nodes until something first uses the driver.
            _ if root.is_wsl() || (!root.has_node("nvidiactl") && root.exists(GPUS)) => {
                from_tool(root)
            }
            _ => Scan::default(),
        };
        let lacks_uuids = list.contains("GPU-") && scan.devices.iter().any(|d| d.uuid.is_none());
        if !scan.devices.is_empty() && (lacks_uuids || list.contains("MIG-")) {
            match root.ask("nvidia-smi -L", &scan.devices) {
                ToolAnswer::Text(listing) => {
                    add_uuids(&mut scan.devices, &listing, list.contains("MIG-"))
                }
                _ => scan.uncertain = true,
            }
        }
        scan
    }

    fn visible(&self, devices: &[Device], env: &Env) -> Vec<VisibleDevice> {
        let Some(list) = mask(env, CUDA) else { return VisibleDevice::all(devices.len()) };
        let mut listed: Vec<VisibleDevice> = Vec::new();
        // The list ends where its entries change in kind.
        for entry in list.split(',').take_while(|entry| is_uuid(entry) == is_uuid(&list)) {
            let visible = if is_uuid(entry) {
                find_uuid(entry, devices).map(|index| VisibleDevice { index, entry: entry.into() })
            } else {
                let index = leading_integer(entry).and_then(|index| usize::try_from(index).ok());
                index.filter(|index| *index < devices.len()).map(VisibleDevice::numbered)
            };
            match visible {
                Some(visible) if listed.iter().any(|earlier| earlier.index == visible.index) => {
                    return Vec::new();
                }
                Some(visible) => listed.push(visible),
                None => break,
            }
        }
        listed
    }

    fn confine(&self, _: &Gpus, chosen: &[&VisibleDevice], _: &Env) -> Variables {
        vec![(CUDA, VisibleDevice::mask(chosen))]
    }

    fn reorders(&self) -> bool {
        true
    }

    /// By default CUDA puts first the card that it guesses to be fastest.
    fn hides_order(&self, gpus: &Gpus) -> bool {
        gpus.variable(ORDER) != Some(PCI_ORDER)
            && !gpus.variable(CUDA).is_some_and(is_uuid)
            && !gpus.are_alike(0..gpus.devices.len())
    }

    fn order_variable(&self, gpus: &Gpus) -> Option<(&'static str, String)> {
        // Under another order, the indices in a caller's mask would be other cards.
        let is_unchosen = gpus.variable(ORDER).is_none() && gpus.variable(CUDA).is_none();
        is_unchosen.then(|| (ORDER, PCI_ORDER.into()))
    }

    fn memory_mib(&self, gpus: &Gpus, index: usize) -> Option<u64> {
        // The tool reports the whole card, of which an instance has only a slice.
        let is_instance = gpus.devices[index].id.starts_with("MIG-");
        query(gpus, index, 0).filter(|_| !is_instance)?.split(' ').next()?.parse().ok()
    }

    fn arch(&self, gpus: &Gpus, index: usize) -> Option<String> {
        let capability = query(gpus, index, 1).filter(|text| text.parse::<f32>().is_ok())?;
        Some(format!("sm_{}", capability.replace('.', "")))
    }

    fn kind(&self, gpus: &Gpus, index: usize) -> (u64, u64) {
        let model =
            gpus.root.read(format!("sys/bus/pci/devices/{}/device", gpus.devices[index].id));
        (
            u64::from_str_radix(model.unwrap_or_default().trim_start_matches("0x"), 16)
                .unwrap_or(0),
            0,
        )
    }
}

fn is_uuid(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-")
}

/// The devices in PCI order, which is CUDA's among equals, and named by address where possible.
fn from_nodes(root: &Sysroot, minors: &[usize], wants_uuids: bool) -> Scan {
    let control = root.may_use("dev/nvidiactl");
    let access =
        |minor: usize| control.clone().and_then(|()| root.may_use(&format!("dev/nvidia{minor}")));
    let addresses = root.sorted_names(GPUS);
    let mut scan = Scan::default();
    // With all of them usable it does not matter which node is which.
    if !wants_uuids && addresses.len() == minors.len() && minors.iter().all(|m| access(*m).is_ok())
    {
        scan.devices = addresses.into_iter().map(Device::named).collect();
        return scan;
    }
    let mut unnamed = minors.to_vec();
    for line in identities(root, &addresses).lines() {
        let [address, minor, uuid] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let Ok(minor) = minor.parse() else { continue };
        unnamed.retain(|other| *other != minor);
        let uuid =
            Some(uuid.to_owned()).filter(|uuid| uuid.starts_with("GPU-") && !uuid.contains('?'));
        scan.add(Device { uuid, ..Device::named(address) }, access(minor));
    }
    for minor in unnamed {
        scan.add(Device::named(format!("nvidia{minor}")), access(minor));
    }
    scan
}

/// Lines of address, minor and UUID. Cached, since to read them wakes a sleeping GPU.
fn identities(root: &Sysroot, addresses: &[String]) -> String {
    let line = |address| {
        let information = root.read(format!("{GPUS}/{address}/information")).ok()?;
        let field =
            |name| information.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some(format!(
            "{address}\t{}\t{}\n",
            field("Device Minor:")?,
            field("GPU UUID:").unwrap_or("")
        ))
    };
    if addresses.is_empty() {
        return String::new();
    }
    let question = format!("nvidia identities {}", addresses.join(" "));
    let read = || Ok(addresses.iter().filter_map(line).collect());
    root.until_reboot(&question, &cache::file_stamp(&root.path(GPUS)), read).unwrap_or_default()
}

fn from_tool(root: &Sysroot) -> Scan {
    let mut scan = Scan::counted_by_tool(root.ask(QUERY, &[]), "nvidia", |line| line.contains(','));
    let addresses = root.sorted_names(GPUS);
    if addresses.len() == scan.devices.len() {
        scan.devices = addresses.into_iter().map(Device::named).collect();
    }
    scan
}

/// Reads `GPU 0: NAME (UUID: GPU-…)` lines, and the `MIG … (UUID: MIG-…)` lines under them.
fn add_uuids(devices: &mut Vec<Device>, listing: &str, with_instances: bool) {
    let uuids = listing.lines().filter_map(|line| line.split_once("(UUID: ")?.1.split(')').next());
    let (instances, cards): (Vec<_>, Vec<_>) = uuids.partition(|uuid| uuid.starts_with("MIG-"));
    for (device, uuid) in devices.iter_mut().zip(cards) {
        device.uuid.get_or_insert_with(|| uuid.into());
    }
    if with_instances {
        devices.extend(
            instances.into_iter().map(|id| Device { uuid: Some(id.into()), ..Device::named(id) }),
        );
    }
}

/// The one device whose UUID begins so, whatever the case and dashes of the digits.
fn find_uuid(entry: &str, devices: &[Device]) -> Option<usize> {
    let bare = |uuid: &str| uuid.replace('-', "").to_lowercase();
    let prefix = Some(bare(entry)).filter(|prefix| prefix.len() > "gpu".len())?;
    let begins_so = |uuid: &str| bare(uuid).starts_with(&prefix);
    let mut matches =
        (0..devices.len()).filter(|i| devices[*i].uuid.as_deref().is_some_and(begins_so));
    matches.next().filter(|_| matches.next().is_none())
}

fn query(gpus: &Gpus, index: usize, column: usize) -> Option<String> {
    let answer = gpus.root.ask(QUERY, &gpus.devices).text()?;
    let cells: Vec<_> =
        answer.lines().filter_map(|row| row.split(',').nth(column)).map(str::trim).collect();
    row_for(&cells, index, gpus.devices.len()).map(String::from)
}
