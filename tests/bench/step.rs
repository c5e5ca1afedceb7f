//! How long `tacos step` takes for one layout on about 1,024 GPUs, at the default effort.

use crate::measure;

const DENSE: &str = "--model llama3-70b --batch 2048 --parallel";
const EXPERTS: &str = "--model deepseek-v3 --batch 4096 --seq-len 4096 --parallel";

const LEAF_SPINE: &str = "dgx-h100 --nodes 128 --fabric leaf-spine --leaf-nodes 8 --oversubscription 2";
const FAULTS: &str = "--fail-nic 3 --slow-nic node77:2=0.5 --fail-switch spine1";

pub fn table() -> anyhow::Result<()> {
    let layouts = [
        (DENSE, "tp=8,dp=-1,pp=8", ""),
        (DENSE, "dp=-1", "--sharding fsdp"),
        (DENSE, "tp=4,cp=2,dp=-1,pp=8", ""),
        (EXPERTS, "ep=64,dp=-1,pp=16", ""),
        (EXPERTS, "tp=2,cp=2,dp=-1,pp=8,ep=32,etp=1", ""),
    ];
    let headings: String =
        layouts.iter().map(|(_, axes, flags)| format!(" `{}` |", [*axes, flags].join(" ").trim())).collect();
    println!("| Fabric |{headings}\n|---|{}", "--:|".repeat(layouts.len()));
    for (name, fabric) in [
        ("DGX H100 on rails", "dgx-h100 --nodes 128".to_owned()),
        ("H800 on rails", "h800 --nodes 128".to_owned()),
        ("1,024 GPUs of 15 GB200 racks", "gb200-nvl72 --nodes 15 --ranks 0-1023".to_owned()),
        ("2:1 leaf-spine", LEAF_SPINE.to_owned()),
        ("2:1, three faults", format!("{LEAF_SPINE} {FAULTS}")),
        ("2:1, three faults, ECMP", format!("{LEAF_SPINE} {FAULTS} --routing ecmp")),
    ] {
        print!("| {name} |");
        for (model, axes, flags) in layouts {
            let run = measure::tacos(&format!("step {fabric} {model} {axes} {flags}"), &[], 3)?;
            let rows = run.summary["rows"].as_array().map_or(&[][..], Vec::as_slice);
            let with_schedule = rows.iter().filter(|row| row["basis"] != "bound").count();
            print!(" {:.1} ({with_schedule}/{}) |", run.cpu.as_secs_f64(), rows.len());
        }
        println!();
    }
    Ok(())
}
