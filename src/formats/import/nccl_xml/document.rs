//! The elements of a topology XML that matter, checked and in document order.

use crate::formats::import::gpu::{Kind, MAX_PARTS, Pcie};
use crate::formats::text::{InputError, Source, Span};
use crate::support::units::Bandwidth;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const AGAIN: &str = "write the file again with NCCL_TOPO_DUMP_FILE=topo.xml";

/// What NCCL takes for a port that reports no speed, in Mb/s.
const UNREPORTED_SPEED: f64 = 10_000.0;

/// A `system`, `cpu`, `pci`, `nic` or `net` element. The number in [`Kind::Gpu`] is not yet set.
pub struct Device {
    pub span: Span,
    pub kind: Kind,
    pub parent: Option<usize>,
    /// The `host_hash` of its CPU. Bus ids repeat from host to host.
    pub host: String,
    pub bus: String,
    /// The PCI device id.
    pub model: String,
    /// Of a `net`, the device, such as `mlx5_0`.
    pub name: String,
    pub pcie: Option<Pcie>,
    pub lanes: u32,
    pub gpu: Option<GpuElement>,
}

pub struct GpuElement {
    pub number: Option<u32>,
    pub rank: Option<u32>,
    pub arch: String,
    /// Of its NVLink-C2C link to the CPU, in bytes per second; 0 without one.
    pub c2c: f64,
    pub peers: Vec<Peer>,
}

/// An `nvlink` or `xgmi` element.
pub struct Peer {
    pub target: String,
    pub count: u32,
    pub to_switch: bool,
}

/// An element's name and attributes, in lower case.
struct Element {
    name: String,
    attributes: Vec<(String, String)>,
}

impl Element {
    fn new(tag: &BytesStart) -> Result<Self, quick_xml::Error> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            attributes.push((attribute.key.0.to_ascii_lowercase(), value.trim().to_ascii_lowercase()));
        }
        Ok(Self { name: tag.name().0.to_ascii_lowercase(), attributes })
    }

    /// Empty if it is missing.
    fn get(&self, key: &str) -> &str {
        self.attributes.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value)
    }

    fn number(&self, key: &str, most: u32) -> Result<Option<u32>, String> {
        match (self.get(key), self.get(key).parse()) {
            ("", _) => Ok(None),
            (_, Ok(number)) if number <= most => Ok(Some(number)),
            (text, _) => Err(format!("{key} is {text:?}, not a whole number from 0 to {most}")),
        }
    }

    fn pcie(&self) -> Result<Option<Pcie>, String> {
        let text = self.get("link_speed");
        if text.is_empty() || text.starts_with("unknown") {
            return Ok(None);
        }
        let rate = text.split_once("gt/s").and_then(|(rate, _)| rate.trim().replace(',', ".").parse().ok());
        let pcie = rate.and_then(Pcie::from_gigatransfers);
        pcie.map(Some).ok_or_else(|| format!("link_speed is {text:?}, not a PCIe rate such as \"16 GT/s\""))
    }

    fn real(&self, key: &str) -> Result<Option<f64>, String> {
        match (self.get(key), self.get(key).parse::<f64>()) {
            ("", _) => Ok(None),
            (_, Ok(number)) if number.is_finite() => Ok(Some(number)),
            (text, _) => Err(format!("{key} is {text:?}, not a number")),
        }
    }

    fn port_speed(&self) -> Result<Option<Bandwidth>, String> {
        let megabits = self.real("speed")?.map(|speed| if speed > 0.0 { speed } else { UNREPORTED_SPEED });
        megabits
            .map(|speed| Bandwidth::new(speed * 1e6 / 8.0).ok_or_else(|| "speed is out of range".into()))
            .transpose()
    }

    fn peer(&self) -> Result<Peer, String> {
        let count = self.number("count", 64)?.ok_or("this link has no count")?;
        match self.get("target") {
            "" => Err("this link has no target".into()),
            target => Ok(Peer { target: target.into(), count, to_switch: self.get("tclass") == "0x068000" }),
        }
    }
}

/// Where each element called `name` starts. It opens its line or follows markup, which prose and TOML do not.
fn starts(text: &str, name: &str) -> impl Iterator<Item = usize> {
    let mut comment_end = 0;
    text.match_indices('<').map(|(at, _)| at).filter(move |&at| {
        let tag = &text[at + 1..];
        if at >= comment_end && tag.starts_with("!--") {
            comment_end = tag.find("-->").map_or(text.len(), |end| at + end);
        }
        let is_named = tag.split_at_checked(name.len()).is_some_and(|(own, rest)| {
            own.eq_ignore_ascii_case(name) && rest.starts_with(|c: char| c.is_whitespace() || "/>".contains(c))
        });
        let before = || text[..at].trim_end_matches(|c: char| c.is_whitespace() && c != '\n').chars().next_back();
        is_named && at >= comment_end && matches!(before(), None | Some('\n' | '>'))
    })
}

/// Where the topology starts, among whatever was pasted with it.
fn root(text: &str) -> Option<usize> {
    starts(text, "system").next().or_else(|| starts(text, "graphs").next())
}

pub fn recognises(text: &str) -> bool {
    root(text).is_some()
}

pub fn parse(source: &Source) -> Result<Vec<Device>, InputError> {
    let origin = root(&source.text).ok_or_else(|| source.error(format!("has no <system>; {AGAIN}")))?;
    if let Some(second) = starts(&source.text, "system").nth(1) {
        return Err(source.error_at(second..second + 1, "a second <system> starts here; keep one server to a file"));
    }
    let mut reader = Reader::from_str(&source.text[origin..]);
    let mut devices = Vec::new();
    // For each open element, the device that it is or lies in.
    let mut open: Vec<usize> = Vec::new();
    loop {
        let start = origin + reader.buffer_position() as usize;
        let event = reader.read_event();
        let span = start..origin + reader.buffer_position() as usize;
        let fail = |cause: String| source.error_at(span.clone(), format!("{cause}; {AGAIN}"));
        let broken = |error| fail(format!("the XML is broken: {error}"));
        match &event.map_err(broken)? {
            event @ (Event::Start(tag) | Event::Empty(tag)) => {
                let element = Element::new(tag).map_err(broken)?;
                let device = add(&mut devices, &element, open.last().copied(), span.clone()).map_err(fail)?;
                open.extend(matches!(event, Event::Start(_)).then_some(device));
            }
            Event::End(_) => drop(open.pop()),
            Event::Text(text) if !text.trim().is_empty() => {
                return Err(fail("the XML is broken: text stands between the elements".into()));
            }
            Event::Eof => return Err(fail("the file is cut short before </system>".into())),
            _ => {}
        }
        if open.is_empty() {
            return Ok(devices);
        }
    }
}

/// Records `element`, and returns the device that holds its children.
fn add(devices: &mut Vec<Device>, element: &Element, parent: Option<usize>, span: Span) -> Result<usize, String> {
    let kind = match (&*element.name, parent) {
        ("graphs", None) => return Err("<graphs> holds the channels that NCCL chose, and is not a topology".into()),
        (_, None) => Kind::System,
        ("cpu", _) => Kind::Cpu,
        ("pci", _) => match element.get("class") {
            class if class.starts_with("0x03") || class.starts_with("0x12") => Kind::Gpu(0),
            class if class.starts_with("0x02") || class.starts_with("0x0c06") => Kind::Nic(None),
            _ => Kind::Switch,
        },
        ("nic", Some(parent)) if !matches!(devices[parent].kind, Kind::Nic(_)) => Kind::Nic(None),
        // The ports of one card share its slot.
        ("net", Some(_)) => Kind::Nic(element.port_speed()?),
        ("c2c", Some(parent)) => {
            if let Some(gpu) = &mut devices[parent].gpu {
                gpu.c2c += element.real("bw")?.unwrap_or(0.0) * element.real("count")?.unwrap_or(1.0) * 1e6;
            }
            return Ok(parent);
        }
        ("gpu", Some(parent)) => {
            let device = &mut devices[parent];
            if device.bus.is_empty() || device.gpu.is_some() {
                return Err("a <gpu> needs a <pci> of its own, with a busid".into());
            }
            let arch = match element.get("gcn").split(':').next().unwrap_or_default().trim_start_matches("gfx") {
                "" => element.get("sm").to_owned(),
                "910" => "gfx90a".to_owned(),
                gcn => format!("gfx{gcn}"),
            };
            device.kind = Kind::Gpu(0);
            let (number, rank) = (element.number("dev", u32::MAX)?, element.get("rank").parse().ok());
            device.gpu = Some(GpuElement { number, rank, arch, c2c: 0.0, peers: Vec::new() });
            return Ok(parent);
        }
        ("nvlink" | "xgmi", Some(parent)) => {
            let peers = &mut devices[parent].gpu.as_mut().ok_or("this link stands outside a <gpu>")?.peers;
            if peers.len() == 64 {
                return Err("this GPU has more than 64 links".into());
            }
            peers.push(element.peer()?);
            return Ok(parent);
        }
        (_, Some(parent)) => return Ok(parent),
    };
    if devices.len() == MAX_PARTS {
        return Err(format!("the file has more than {} devices", MAX_PARTS));
    }
    let lanes = element.number("link_width", 255)?.filter(|lanes| (1..=32).contains(lanes)).unwrap_or(16);
    let host = match parent {
        Some(parent) if kind != Kind::Cpu => devices[parent].host.clone(),
        _ => element.get("host_hash").into(),
    };
    devices.push(Device {
        span,
        kind,
        parent,
        host,
        bus: element.get("busid").into(),
        model: element.get("device").into(),
        name: element.get("name").into(),
        pcie: element.pcie()?,
        lanes,
        gpu: None,
    });
    Ok(devices.len() - 1)
}
