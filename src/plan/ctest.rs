//! The GPUs that CTest's resource allocation gave a test. Tests such as Kokkos's read the ids
//! themselves and use them as device numbers, so the ids have to follow any change of mask.

use crate::base::env::Env;
use crate::base::text;

pub const NO_NEED_ADVICE: &str =
    "states no need and so sees all GPUs; unless it reads CTest's ids itself, add --gpus";

#[derive(Clone)]
pub struct Assignment {
    /// Each variable that holds GPUs, with a value such as `id:0,slots:1;id:3,slots:1`.
    variables: Vec<(String, String)>,
}

impl Assignment {
    pub fn read(env: &Env) -> Option<Self> {
        let mut variables = Vec::new();
        for group in 0..env.number("CTEST_RESOURCE_GROUP_COUNT")? {
            let group = format!("CTEST_RESOURCE_GROUP_{group}");
            let implied = || env.raw(format!("{group}_GPUS")).map(|_| "gpus".into());
            let Some(resources) = env.text(&group).or_else(implied) else { break };
            for resource in resources.split(',').filter(|name| is_gpu_resource(name, env)) {
                let name = format!("{group}_{}", resource.to_uppercase());
                variables.extend(env.text(&name).map(|value| (name, value)));
            }
        }
        Some(Self { variables }).filter(|assignment| !assignment.ids().is_empty())
    }

    /// In the order of the groups, without repeats.
    pub fn ids(&self) -> Vec<&str> {
        let mut ids = Vec::new();
        let fields = self.variables.iter().flat_map(|(_, value)| value.split([';', ',']));
        for id in fields.filter_map(|field| field.strip_prefix("id:")) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids
    }

    /// Tells it from another CTest's.
    pub fn name(&self) -> String {
        self.ids().join(",")
    }

    /// For a test that sees the GPUs at these positions, in this order.
    pub fn renumbered(mut self, shown: &[usize]) -> Self {
        let renumber = |field: &str| {
            let old: usize = field.strip_prefix("id:")?.parse().ok()?;
            // An inner run that takes only some of the assignment has its groups share those.
            let new = shown.iter().position(|at| *at == old).or(old.checked_rem(shown.len()))?;
            Some(format!("id:{new}"))
        };
        let renumber_entry = |entry: &str| {
            text::join(entry.split(',').map(|field| renumber(field).unwrap_or(field.into())), ",")
        };
        for (_, value) in &mut self.variables {
            *value = text::join(value.split(';').map(renumber_entry), ";");
        }
        self
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.variables.clone()
    }
}

/// Projects name the resource freely: `gpus`, `cudagpu`, `gpus_a100`, `sycl`, `gfx942`, `sm_90`.
pub fn is_gpu_resource(name: &str, env: &Env) -> bool {
    let numbered = |prefix| {
        name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let words = || name.split('_');
    let says_gpu = words().any(|word| word.ends_with("gpu") || word.ends_with("gpus"));
    (says_gpu && !words().any(|word| word.starts_with("mem")))
        || numbered("gfx")
        || numbered("sm_")
        || ["cuda", "hip", "sycl"].contains(&name)
        || env.text("CTEST_KOKKOS_DEVICE_TYPE").is_some_and(|chosen| chosen == name)
}
