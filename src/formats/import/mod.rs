//! Topologies in the files that users already have. The format is told by the content, so that a pipe works too.

mod amd_smi;
mod astra;
mod csv;
mod fields;
pub mod gpu;
pub mod infiniband;
mod json;
mod kubernetes;
mod nccl_xml;
mod network;
mod npu_smi;
mod ns3;
mod nvidia_smi;
mod pasted;
mod rocm_smi;
mod slurm;
mod square;
mod yaml;

pub use network::{Networks, brief_list};

use crate::formats::text::toml::Document;
use crate::formats::text::{InputError, Note, Source};
use crate::formats::topology::Machine;
use crate::model::topology::Topology;
use gpu::ServerHints;
use infiniband::{Listing, iblinkinfo, ibnetdiscover};

/// A fabric, and what its reader assumed.
type Reading = Result<(Topology, Vec<Note>), InputError>;

/// What a file describes.
pub enum Imported {
    /// With what its reader assumed.
    Fabric(Topology, Box<Machine>, Vec<Note>),
    /// Its fabric depends on whether it stands alone.
    Server(gpu::Server),
    /// What joins servers that it does not describe.
    Network(Networks),
    /// The same, cable by cable.
    Listing(Listing),
}

enum Reader {
    Fabric(fn(&Source) -> Reading),
    Machine(fn(&Source) -> Result<(Topology, Machine), InputError>),
    Server(fn(&Source, &ServerHints) -> Result<gpu::Server, InputError>),
    Network(fn(&Source) -> Result<Networks, InputError>),
    Listing(fn(&Source) -> Result<Listing, InputError>),
}

struct Format {
    name: &'static str,
    /// Sees no `#` comment lines. It should claim a damaged file too, so that `read` can name the damage.
    recognises: fn(&str) -> bool,
    read: Reader,
}

/// The formats besides TOML. The first that recognises a text reads it.
const FORMATS: &[Format] = &[
    Format {
        name: "iblinkinfo",
        recognises: iblinkinfo::recognises,
        read: Reader::Listing(infiniband::read_iblinkinfo),
    },
    Format {
        name: "ibnetdiscover",
        recognises: ibnetdiscover::recognises,
        read: Reader::Listing(infiniband::read_ibnetdiscover),
    },
    Format { name: "Kubernetes nodes", recognises: kubernetes::recognises, read: Reader::Network(kubernetes::read) },
    Format {
        name: "Slurm's topology.conf, scontrol show topology",
        recognises: slurm::conf::recognises,
        read: Reader::Network(slurm::conf::read),
    },
    Format {
        name: "Slurm's topology.yaml",
        recognises: slurm::yaml::recognises,
        read: Reader::Network(slurm::yaml::read),
    },
    Format { name: "amd-smi topology", recognises: amd_smi::recognises, read: Reader::Server(amd_smi::read) },
    Format { name: "NCCL topology XML", recognises: nccl_xml::recognises, read: Reader::Server(nccl_xml::read) },
    Format { name: "rocm-smi --showtopo", recognises: rocm_smi::recognises, read: Reader::Server(rocm_smi::read) },
    Format { name: "npu-smi info -t topo", recognises: npu_smi::recognises, read: Reader::Server(npu_smi::read) },
    Format { name: "nvidia-smi topo -m", recognises: nvidia_smi::recognises, read: Reader::Server(nvidia_smi::read) },
    Format { name: "tacos JSON", recognises: json::recognises, read: Reader::Machine(json::read) },
    Format { name: "ASTRA-sim network YAML", recognises: astra::recognises, read: Reader::Fabric(astra::read) },
    Format { name: "edge-list CSV", recognises: csv::recognises, read: Reader::Fabric(csv::read) },
    Format { name: "an ns-3 or SimAI link list", recognises: ns3::recognises, read: Reader::Fabric(ns3::read) },
];

/// Reads a topology in any format, with notes on what was assumed.
pub fn read(source: &Source, hints: &ServerHints) -> Result<(Topology, Vec<Note>), InputError> {
    match open(source, hints)? {
        Imported::Fabric(topology, _, notes) => Ok((topology, notes)),
        Imported::Network(_) | Imported::Listing(_) => Err(source
            .error("describes a network and no server; give a server, or this file as the topology with --server")),
        Imported::Server(server) => {
            let (topology, notes) = server.alone().map_err(|message| source.error(message))?;
            Ok((topology, notes.into_iter().map(|note| source.note_at(server.span.clone(), note)).collect()))
        }
    }
}

/// Reads a file of any format.
pub fn open(source: &Source, hints: &ServerHints) -> Result<Imported, InputError> {
    let fabric = |(topology, notes)| Imported::Fabric(topology, Box::default(), notes);
    let lines: Vec<_> = source.text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let text = lines.join("\n");
    let toml = text.trim().is_empty() || lines.iter().any(|line| resembles_toml(line));
    match FORMATS.iter().find(|format| (format.recognises)(&text)) {
        // A string in a TOML file may quote another format.
        Some(format) if !toml || Document::parse(source).is_err() => match format.read {
            Reader::Fabric(read) => read(source).map(fabric),
            Reader::Machine(read) => {
                read(source).map(|(topology, machine)| Imported::Fabric(topology, Box::new(machine), Vec::new()))
            }
            Reader::Server(read) => read(source, hints).map(Imported::Server),
            Reader::Network(read) => read(source).map(Imported::Network),
            Reader::Listing(read) => read(source).map(Imported::Listing),
        },
        _ if text.contains("NCCL INFO") && (!toml || Document::parse(source).is_err()) => Err(source.error(
            "is NCCL's debug log, which does not hold the whole topology; run the job with NCCL_TOPO_DUMP_FILE=topo.xml and give that file",
        )),
        _ if !toml && slurm::is_sinfo(&text) => Err(source.error(
            "looks like the output of sinfo, which has the hosts' states and no network; give the output of `scontrol show topology` as the topology, and this file to `tacos place hosts --sinfo`",
        )),
        _ if toml => crate::formats::topology::read_machine(source).map(|(topology, machine, notes)| Imported::Fabric(topology, Box::new(machine), notes)),
        _ => {
            let names: Vec<_> = ["TOML"].into_iter().chain(FORMATS.iter().map(|format| format.name)).collect();
            Err(source.error(format!("is in no known topology format; give one of: {}", names.join(", "))))
        }
    }
}

/// Whether a line was meant as TOML, even if it is not valid.
fn resembles_toml(line: &str) -> bool {
    let line = line.trim();
    let is_key = |key: &str| {
        let key = key.trim().trim_matches(['"', '\'']);
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    let first_word = line.split([' ', '\t', ':']).next().unwrap_or_default();
    line.split_once('=').is_some_and(|(key, _)| is_key(key))
        || line.starts_with('[') && is_key(line.trim_matches(['[', ']']))
        || ["kind", "shape", "npus"].iter().any(|key| key.eq_ignore_ascii_case(first_word))
}
