//! The inputs of the tests in both `import_gpu.rs`.

pub fn matrix(gpus: usize, nics: usize, cell: impl Fn(usize, usize) -> &'static str) -> String {
    let name = |device| if device < gpus { format!("GPU{device}") } else { format!("mlx5_{}", device - gpus) };
    let names: Vec<_> = (0..gpus + nics).map(name).collect();
    let mut text = format!("\t\x1b[4m{}\tCPU Affinity\tNUMA Affinity\x1b[0m\n", names.join("\t"));
    for (a, name) in names.iter().enumerate() {
        let cells: Vec<_> = (0..names.len()).map(|b| if a == b { " X " } else { cell(a.min(b), a.max(b)) }).collect();
        text += &format!("{name}\t{}\t0-15\t0\n", cells.join("\t"));
    }
    text + "\nLegend:\n\n  X = Self\n  NV# = Bonded links\n"
}

pub fn bridged() -> String {
    matrix(8, 0, |a, b| [["SYS", "NODE"][usize::from(a / 4 == b / 4)], "NV12"][usize::from(a / 2 == b / 2)])
}

/// Two GPUs and a NIC to each PCIe switch, each switch under its own CPU.
pub fn xml(gpus: usize, inside: impl Fn(usize) -> String) -> String {
    let speed = r#"link_speed="16.0 GT/s PCIe" link_width="16""#;
    let gpu = |gpu| format!("<pci busid=\"0000:1{gpu}:00.0\" class=\"0x030200\" {speed}>{}</pci>\n", inside(gpu));
    let cpu = |cpu| {
        let devices = format!("{}{}<pci class=\"0x020700\"/>", gpu(2 * cpu), gpu(2 * cpu + 1));
        format!("<cpu numaid=\"{cpu}\"><pci class=\"0x060400\" {speed}>\n{devices}</pci></cpu>\n")
    };
    format!("<!-- a server -->\n<system version=\"1\">\n{}</system>\n", (0..gpus / 2).map(cpu).collect::<String>())
}

pub fn switched_dump() -> String {
    let link = |(switch, count)| format!(r#"<nvlink target="0000:c{switch}:00.0" count="{count}" tclass="0x068000"/>"#);
    xml(4, |gpu| format!(r#"<gpu dev="{gpu}" sm="90">{}</gpu>"#, [(0, 10), (1, 8)].map(link).concat()))
}

/// Three trays of two GPUs, whose ranks run against the order of the file.
pub fn trays(sm: &str) -> String {
    let gpu = |tray: u32, dev: u32| {
        let target = if tray == 1 { "0000:aa:00.0" } else { "fffffff:ff:ff.0" };
        let (rank, count) = (4 - 2 * tray + dev, if (tray, dev) == (0, 1) { 17 } else { 18 });
        format!(
            r#"<pci busid="000{dev}:06:00.0" class="0x030200" link_speed="16 GT/s" link_width="1">
            <gpu dev="{dev}" sm="{sm}" rank="{rank}"><nvlink target="{target}" count="{count}" tclass="0x068000"/>
            <c2c bw="40000" count="5"/></gpu></pci>"#
        )
    };
    let tray = |tray| {
        let nic = r#"<nic><net speed="400000"/></nic>"#;
        format!("<cpu host_hash=\"0x7{tray}\">{}{}{nic}</cpu>\n", gpu(tray, 0), gpu(tray, 1))
    };
    format!("<system>{}</system>", [0, 1, 2].map(tray).concat())
}
