//! A TPU plan as text, JSON and CSV.

use super::request::AXES;
use crate::cli::output::{Align, HEADING, WIDTH, count, field, printable, write_line, write_table};
use crate::support::names::joined;
use crate::tools::place::tpu::{Bundle, Network, Slice, TpuPlan, ray};
use serde_json::{Map, Value, json};
use std::io::{self, Write};

/// Not the terminal's height, so that standard output is the same everywhere.
pub const SCREEN_ROWS: usize = 16;

pub struct Report<'a> {
    pub plan: &'a TpuPlan,
    pub network: &'a Network,
    pub name: Option<&'a str>,
}

/// The figures that the times rest on, each with its source.
pub fn figures(plan: &TpuPlan, network: &Network) -> Vec<(&'static str, String)> {
    let Network { wraparound, twisted, bandwidth, latency, dcn_bandwidth, dcn_latency } = network;
    let axes =
        AXES.iter().zip(&wraparound.value).map(|(axis, &on)| format!("{axis} {}", if on { "yes" } else { "no" }));
    let form = form(network);
    let mut lines = vec![("Wraparound", format!("{}: {form} ({})", joined(axes, ", "), wraparound.source))];
    if *twisted {
        lines.push(("Twist", "a short axis wraps half way round the long ones (unconfirmed by Google)".to_owned()));
    }
    lines.push(("Link bandwidth", format!("{} each way ({})", bandwidth.value, bandwidth.source)));
    lines.push(("Link latency", format!("{} ({})", latency.value, latency.source)));
    if plan.slices > 1 {
        lines.push(("DCN bandwidth", format!("{} per chip ({})", dcn_bandwidth.value, dcn_bandwidth.source)));
        lines.push(("DCN latency", format!("{} ({})", dcn_latency.value, dcn_latency.source)));
    }
    lines
}

pub fn form(network: &Network) -> &'static str {
    match (network.wraparound.value.contains(&true), network.wraparound.value.contains(&false)) {
        _ if network.twisted => "twisted torus",
        (true, true) => "cylinder",
        (true, false) => "torus",
        (false, _) => "mesh",
    }
}

/// What JSON says of any slice.
pub fn slice_json(slice: &Slice, network: &Network) -> Value {
    json!({
        "version": slice.version().name(),
        "topology": slice.shape().to_string(),
        "chips": slice.chips(),
        "hosts": slice.hosts(),
        "chips_per_host": slice.chips_per_host(),
        "pod_type": slice.pod_type(),
        "accelerator_type": slice.version().accelerator_type(),
        "head_resource": slice.head_resource(),
        "ray_accepts": slice.ray_accepts(),
        "wraparound": network.wraparound.value,
        "twisted": network.twisted,
        "bandwidth_gb_per_s": network.bandwidth.value.bytes_per_second() / 1e9,
        "latency_us": network.latency.value.micros(),
        "sources": {
            "wraparound": network.wraparound.source,
            "bandwidth": network.bandwidth.source,
            "latency": network.latency.source,
        },
    })
}

fn chips(bundle: &Bundle) -> String {
    joined(bundle.chips.iter().map(|chip| format!("({})", joined(chip, ","))), " ")
}

impl Report<'_> {
    pub fn write(&self, all: bool, out: &mut dyn Write) -> io::Result<()> {
        let TpuPlan { slice, slices, .. } = self.plan;
        field(out, "Slice", format_args!("{slice}, pod type {}", slice.pod_type()))?;
        let (hosts, each) = (count(slice.hosts(), "host"), count(slice.chips_per_host(), "chip"));
        field(out, "Size", format_args!("{} on {hosts} of {each}", count(slice.chips(), "chip")))?;
        if *slices > 1 {
            let (chips, hosts) = (slices * slice.chips(), slices * slice.hosts());
            field(out, "Slices", format_args!("{slices}, with {chips} chips on {hosts} hosts in all"))?;
        }
        figures(self.plan, self.network).into_iter().try_for_each(|(label, text)| field(out, label, text))?;
        writeln!(out)?;
        self.write_placement(if all { usize::MAX } else { SCREEN_ROWS }, out)?;
        writeln!(out)?;
        self.write_reservation(out)
    }

    fn write_placement(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let plan = self.plan;
        let mut heading = vec!["Slice", "Worker", "Rank", "Chips (assumed)", "Bundle"];
        heading.extend(if plan.reserved.is_empty() { &[][..] } else { &["Slice name", "Host"] });
        heading.extend((plan.slices > 1).then_some("MEGASCALE_SLICE_ID"));
        let mut rows = Vec::new();
        for bundle in plan.bundles().take(limit) {
            let mut row = [bundle.slice, bundle.worker, bundle.rank].map(|id| id.to_string()).to_vec();
            row.extend([chips(&bundle), plan.resources.to_string()]);
            row.extend(plan.reserved.get(bundle.slice as usize).map(|slice| printable(&slice.name)));
            row.extend(plan.host(&bundle).map(printable));
            row.extend((plan.slices > 1).then(|| bundle.slice.to_string()));
            rows.push(row);
        }
        write_table(heading, rows, Align::Left, out)?;
        if plan.bundle_count() as usize > limit {
            writeln!(out, "{limit} of {} bundles. See the rest with --all.", plan.bundle_count())?;
        }
        if plan.slices > 1 {
            let shared = plan.megascale(0).into_iter().filter(|(name, _)| !name.ends_with("SLICE_ID"));
            let shared = joined(shared.map(|(name, value)| format!("{name}={}", printable(&value))), " ");
            write_line(out, format_args!("Every worker also gets {shared}"))?;
        }
        Ok(())
    }

    fn write_reservation(&self, out: &mut dyn Write) -> io::Result<()> {
        let plan = self.plan;
        let bundles = format!("{} of {}", count(plan.bundle_count(), "bundle"), plan.resources);
        let first = plan.bundles().take(1).map(|bundle| ray::dictionary(&plan.selector(&bundle))).collect::<String>();
        writeln!(out, "{HEADING}Reservation in Ray{HEADING:#}")?;
        if let Some(selector) = plan.head_selector(0) {
            field(out, "1. Head", format_args!("one bundle of {{\"{}\": 1}} per slice", plan.slice.head_resource()))?;
            field(out, "   selector", ray::dictionary(&selector))?;
            field(out, "2. Workers", format_args!("{bundles}, pinned to the head's slice and to their worker"))?;
            field(out, "   rank 0's selector", first)?;
            field(out, "3. Release", "the head with the workers, since a free head draws other jobs to the slice")?;
        } else {
            field(out, "Workers", format_args!("{bundles}; a single host needs no head"))?;
            field(out, "   selector", first)?;
        }
        let Some(call) = ray::slice_placement_group(plan, self.name) else {
            return writeln!(out, "SlicePlacementGroup refuses this shape; --emit ray reserves it with plain groups.");
        };
        // Python goes on within brackets, so a line may break before any keyword.
        let keywords: &[_] = if call.len() > WIDTH { &["resources_per_bundle", "name"] } else { &[] };
        let call =
            keywords.iter().fold(call, |call, it| call.replacen(&format!(", {it}="), &format!(",\n    {it}="), 1));
        writeln!(out, "\nfrom ray.util.tpu import SlicePlacementGroup\n{call}")?;
        writeln!(out, "# This call does not select by topology; the script of --emit ray does.")
    }

    pub fn json(&self) -> Value {
        let Self { plan, network, name } = self;
        let bundle = |bundle: Bundle| {
            let env: Map<_, _> = plan.megascale(bundle.slice).into_iter().map(|(k, v)| (k.into(), v.into())).collect();
            json!({
                "slice": bundle.slice,
                "worker": bundle.worker,
                "rank": bundle.rank,
                "chips": bundle.chips,
                "resources": plan.resources,
                "label_selector": plan.selector(&bundle),
                "slice_name": plan.reserved.get(bundle.slice as usize).map(|slice| &slice.name),
                "host": plan.host(&bundle),
                "env": env,
            })
        };
        let head = |slice| {
            let selector = plan.head_selector(slice)?;
            Some(json!({ "slice": slice, "resources": { plan.slice.head_resource(): 1 }, "label_selector": selector }))
        };
        let mut json = slice_json(&plan.slice, network);
        json["num_slices"] = plan.slices.into();
        json["heads"] = (0..plan.slices).filter_map(head).collect();
        json["bundles"] = plan.bundles().map(bundle).collect();
        json["slice_placement_group"] = ray::slice_placement_group(plan, *name).into();
        json["sources"]["bundle_chips"] = "assumed: worker ids follow the hosts' positions".into();
        if network.twisted {
            json["sources"]["twisted"] = "unconfirmed by Google".into();
        }
        if plan.slices > 1 {
            json["dcn_bandwidth_gb_per_s"] = (network.dcn_bandwidth.value.bytes_per_second() / 1e9).into();
            json["dcn_latency_us"] = network.dcn_latency.value.micros().into();
            json["sources"]["dcn_bandwidth"] = network.dcn_bandwidth.source.into();
            json["sources"]["dcn_latency"] = network.dcn_latency.source.into();
        }
        json
    }

    /// A heading, then one row per bundle.
    pub fn csv_rows(&self) -> Vec<Vec<String>> {
        let plan = self.plan;
        let heading = ["slice", "worker", "rank", "assumed_chips", "resources", "slice_name", "host"].into_iter();
        let heading = heading.chain(plan.megascale(0).into_iter().map(|(name, _)| name)).map(str::to_owned).collect();
        let row = |bundle: Bundle| {
            let mut row = [bundle.slice, bundle.worker, bundle.rank].map(|id| id.to_string()).to_vec();
            let name = plan.reserved.get(bundle.slice as usize).map(|slice| slice.name.clone()).unwrap_or_default();
            row.extend([chips(&bundle), plan.resources.to_string(), name, plan.host(&bundle).unwrap_or("").to_owned()]);
            row.extend(plan.megascale(bundle.slice).into_iter().map(|(_, value)| value));
            row
        };
        std::iter::once(heading).chain(plan.bundles().map(row)).collect()
    }
}
