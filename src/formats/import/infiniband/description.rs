//! What the description of a node says: a switch's name, or an adapter's host and device.

/// A description with one of these is the maker's, and the same on every node.
const MAKERS: [&str; 4] = ["Mellanox Technologies", "ConnectX", "BlueField", "Infiniscale"];

/// What a machine calls itself before it has a name.
const PLACEHOLDERS: [&str; 3] = ["localhost", "(none)", "@"];

fn is_factory(description: &str) -> bool {
    description.is_empty() || MAKERS.iter().any(|maker| description.contains(maker))
}

/// Whether an adapter is the part of a switch that SHARP reduces in.
pub fn is_aggregation_node(description: &str) -> bool {
    description.contains("Aggregation Node")
}

/// The host and the device of `gpu01 mlx5_0` or `gpu01 HCA-1`. Either is empty if it is not named.
pub fn host_and_device(description: &str) -> (&str, &str) {
    let mut words = description.split_whitespace();
    let (host, device) = (words.next().unwrap_or_default(), words.next());
    let is_placeholder = PLACEHOLDERS.contains(&host.split('.').next().unwrap_or_default());
    match device {
        _ if is_placeholder || is_factory(description) => ("", ""),
        Some(device) if !device.contains(|c: char| c.is_ascii_digit()) => ("", ""),
        _ => (host, device.unwrap_or_default()),
    }
}

/// The name of a switch, unless it has none, and the chip that speaks: `MF0;tor1:MQM9700/U1` is chip `U1` of `tor1`.
/// The chips of a director have a slot too, as in `L03/U1`.
pub fn switch_and_chip(description: &str) -> (Option<&str>, &str) {
    let managed = description.strip_prefix("MF0;").and_then(|rest| rest.rsplit_once(':'));
    match managed {
        Some((name, model)) if !name.is_empty() => (Some(name), model.split_once('/').map_or("", |it| it.1)),
        _ => ((!is_factory(description)).then_some(description), ""),
    }
}
