//! A plan as Python for Ray.

use super::{MEGASCALE_PORT, Selector, TpuPlan, literal};
use crate::support::names::joined;

/// A selector as a Python dictionary.
pub fn dictionary(selector: &Selector) -> String {
    format!("{{{}}}", joined(selector.iter().map(|(key, value)| format!("\"{key}\": {}", literal(value))), ", "))
}

/// The arguments of the equivalent `ray.util.tpu.SlicePlacementGroup`, or `None` for a shape that it refuses.
pub fn slice_placement_group(plan: &TpuPlan, name: Option<&str>) -> Option<String> {
    let slice = &plan.slice;
    let arguments = [
        Some(format!("topology=\"{}\"", slice.shape())),
        Some(format!("accelerator_version=\"{}\"", slice.version())),
        Some(format!("resources_per_bundle={}", plan.resources)),
        (plan.slices > 1).then(|| format!("num_slices={}", plan.slices)),
        (!slice.has_usual_hosts()).then(|| format!("chips_per_vm={}", slice.chips_per_host())),
        (plan.tpu_per_chip > 1).then(|| format!("tpu_resource_per_chip={}", plan.tpu_per_chip)),
        name.map(|name| format!("name={}", literal(name))),
    ];
    slice.ray_accepts().then(|| format!("SlicePlacementGroup({})", joined(arguments.into_iter().flatten(), ", ")))
}

/// A script that reserves the plan with plain placement groups.
pub fn script(plan: &TpuPlan, name: &str) -> String {
    let slice = &plan.slice;
    let names = (0..plan.slices).map(|slice| plan.slice_name(slice).map_or("None".to_owned(), literal));
    let settings = [
        ("NAME", literal(name)),
        ("ACCELERATOR_TYPE", literal(&slice.version().accelerator_type())),
        ("POD_TYPE", literal(&slice.pod_type())),
        ("TOPOLOGY", literal(&slice.shape().to_string())),
        ("HEAD_RESOURCE", literal(&slice.head_resource())),
        ("TPU_PER_SLICE", (slice.chips() * plan.tpu_per_chip).to_string()),
        ("TPU_PER_HOST", plan.tpu_per_host().to_string()),
        ("BUNDLE", plan.resources.to_string()),
        ("SLICE_NAMES", format!("[{}]  # None takes any idle slice.", joined(names, ", "))),
        ("MEGASCALE_PORT", format!("\"{MEGASCALE_PORT}\"")),
    ];
    let settings = joined(settings.map(|(name, value)| format!("{name} = {value}")), "\n");
    // The file holds empty settings of its own, so that it can be linted and type-checked as it stands.
    let template = include_str!("reserve.py").split_once("# SETTINGS");
    let parts = template.and_then(|(head, rest)| Some((head, rest.split_once("# END OF SETTINGS")?.1)));
    let (head, tail) = parts.expect("reserve.py marks its settings");
    format!("{head}{settings}{tail}")
}
