//! A fabric for logs that come with none.

use super::parts::Part;
use super::suspect::Suspect;
use crate::formats::topology::PRESETS;
use crate::model::gpu::Gpu;
use crate::model::topology::{HostId, HostNetwork, ListedHost};
use itertools::Itertools;

/// The hosts on one switch, or each group among the certain `suspects` on a leaf of its own.
pub fn network(hosts: &[String], suspects: &[Suspect]) -> HostNetwork {
    let groups = suspects.iter().filter(|it| it.is_certain);
    let groups =
        groups.filter_map(|it| if let Part::Group(hosts) = &it.part { Some(hosts) } else { None }).collect_vec();
    let host = |(id, name): (u32, &String)| {
        let leaf = groups.iter().position(|group| group.contains(&HostId(id))).unwrap_or(groups.len());
        ListedHost { name: name.clone(), leaves: vec![leaf], ..ListedHost::default() }
    };
    let leaves = (0..=groups.len()).map(|leaf| (format!("leaf{leaf}"), vec![groups.len() + 1]));
    let switches = if groups.is_empty() { Vec::new() } else { leaves.chain([("spine".into(), Vec::new())]).collect() };
    HostNetwork { hosts: (0..).zip(hosts).map(host).collect(), switches, ..HostNetwork::default() }
}

/// The preset of the usual server with this GPU.
pub fn server(gpu: Gpu) -> Option<String> {
    let names = [format!("dgx-{}", gpu.name), format!("{}-tray", gpu.name), gpu.name.to_owned()];
    names.into_iter().find(|name| PRESETS.iter().any(|preset| preset.name == name))
}
