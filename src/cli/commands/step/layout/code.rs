//! Flags and Python to paste, in pieces between which a line may break.

use crate::cli::output::python::{literal, tuple};
use crate::formats::launch::quoted;
use crate::model::training::Recompute;
use crate::support::names::joined;
use crate::tools::step::frameworks::megatron::Flag;
use crate::tools::step::frameworks::mesh::{Mesh, Transposed};
use crate::tools::step::frameworks::torchtitan::{self, Settings, Value};
use itertools::Itertools;
use std::ops::Range;

pub enum Code {
    /// Each flag, with its values.
    Shell(Vec<String>),
    /// Each statement's pieces. All but its first start inside brackets.
    Python(Vec<Vec<String>>),
}

impl serde::Serialize for Code {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&match self {
            Self::Shell(flags) => flags.join(" "),
            Self::Python(statements) => statements.iter().map(|pieces| pieces.join(" ")).join("\n"),
        })
    }
}

impl Code {
    /// The text from column `indent` to column `width`, with its further lines indented as far.
    pub fn wrapped(&self, indent: usize, width: usize) -> String {
        let margin = format!("\n{:indent$}", "");
        match self {
            Self::Shell(flags) => {
                let lines = filled(flags, width - indent - " \\".len());
                lines.iter().map(|line| cut(line, indent, width)).join(&format!(" \\{margin}"))
            }
            Self::Python(statements) => {
                let lines = |pieces: &Vec<String>| filled(pieces, width - indent - 4).join(&format!("{margin}    "));
                statements.iter().map(lines).join(&margin)
            }
        }
    }
}

/// As many pieces on each line as fit.
fn filled(pieces: &[String], room: usize) -> Vec<String> {
    let fits = |line: &String, piece: &String| line.len() + 1 + piece.len() <= room;
    let join = |line, piece| if fits(&line, &piece) { Ok(format!("{line} {piece}")) } else { Err((line, piece)) };
    pieces.iter().cloned().coalesce(join).collect()
}

/// Breaks a flag that is too long within its quoted value. A shell takes no indentation there.
fn cut(flag: &str, indent: usize, width: usize) -> String {
    match flag.split_at_checked(width - indent - "'\\".len()).filter(|(start, _)| start.matches('\'').count() == 1) {
        Some((start, rest)) if !rest.is_empty() => format!("{start}'\\\n{}", cut(&format!("'{rest}"), 0, width)),
        _ => flag.to_owned(),
    }
}

pub fn flags(flags: &[Flag]) -> Code {
    let text = |flag: &Flag| flag.values.iter().fold(format!("--{}", flag.name), |text, it| text + " " + &quoted(it));
    Code::Shell(flags.iter().map(text).collect())
}

/// The pieces of `start(a, b)`, where each argument has pieces of its own.
fn call(start: &str, arguments: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut pieces: Vec<String> = Vec::new();
    for argument in arguments {
        pieces.last_mut().into_iter().for_each(|last| last.push(','));
        pieces.extend(argument);
    }
    let last = pieces.pop().unwrap_or_default();
    pieces.push(last + ")");
    pieces[0].insert_str(0, &format!("{start}("));
    pieces
}

fn shape(mesh: &Mesh<'_>) -> String {
    tuple(mesh.axes.iter().map(|axis| axis.size))
}

fn names(start: &str, mesh: &Mesh<'_>) -> Vec<String> {
    let names = Vec::from_iter(mesh.axes.iter().map(|axis| literal(&axis.name)));
    let whole = format!("{start}{}", tuple(names.iter()));
    // Short ones read better on one line.
    if names.len() == 1 || whole.len() <= 80 { vec![whole] } else { call(start, names.into_iter().map(|it| vec![it])) }
}

pub fn pytorch(mesh: &Mesh<'_>) -> Code {
    let (class, ranks) = match &mesh.transposed {
        None => ("init_device_mesh", shape(mesh)),
        Some(Transposed { shape: first, order }) => {
            let (ranks, first, order) = (first.iter().product::<u32>(), tuple(first.iter()), tuple(order.iter()));
            ("DeviceMesh", format!("torch.arange({ranks}).view{first}.permute{order}.reshape{}", shape(mesh)))
        }
    };
    Code::Python(vec![call(class, [vec!["\"cuda\"".into()], vec![ranks], names("mesh_dim_names=", mesh)])])
}

/// `jax.make_mesh` would choose an order of its own, and raises on devices in several NVLink domains. The types of the
/// axes are those that it gives.
pub fn jax(mesh: &Mesh<'_>) -> Code {
    let devices = "sorted(jax.devices(), key=lambda d: (d.process_index, d.id))";
    let devices = call("np.reshape", [vec![devices.into()], vec![shape(mesh)]]);
    let types = format!("axis_types=(jax.sharding.AxisType.Explicit,) * {}", mesh.axes.len());
    Code::Python(vec![call("jax.sharding.Mesh", [devices, names("", mesh), vec![types]])])
}

/// Statements for the function of a torchtitan recipe.
pub fn recipe(layout: &torchtitan::Layout) -> Code {
    let config = |start, settings: &Settings| call(start, settings.iter().map(|(name, it)| setting(name, it)));
    let remat = layout.recompute.map(|recompute| match recompute {
        Recompute::None => "None",
        Recompute::Selective => "DefaultActivationRematConfig()",
        Recompute::Full => "FullActivationRematConfig()",
    });
    let chunks = layout.parallelism.iter().find_map(|setting| match &setting.1 {
        Value::Chunks(chunks) => Some(stages(chunks)),
        _ => None,
    });
    let statements = [
        Some(config("parallelism = ParallelismConfig", &layout.parallelism)),
        (!layout.training.is_empty()).then(|| config("training = TrainingConfig", &layout.training)),
        remat.map(|remat| vec![format!("activation_remat = {remat}")]),
    ];
    let notes = layout.transforms.chunks(3).map(|names| vec![format!("# Apply to the model: {}", joined(names, ", "))]);
    Code::Python(chunks.into_iter().flatten().chain(statements.into_iter().flatten()).chain(notes).collect())
}

fn setting(name: &str, value: &Value) -> Vec<String> {
    vec![match value {
        Value::Number(number) => format!("{name}={number}"),
        Value::Switch(is_on) => format!("{name}={}", if *is_on { "True" } else { "False" }),
        Value::Word(word) => format!("{name}={}", literal(word)),
        Value::Chunks(_) => format!("{name}=stages"),
    }]
}

/// The statements that make `stages`, the names of each chunk's modules.
fn stages(chunks: &[Range<usize>]) -> [Vec<String>; 3] {
    let cuts = chunks.iter().map(|chunk| chunk.start).chain(chunks.last().map(|chunk| chunk.end));
    [
        call("cuts = ", cuts.map(|cut| vec![cut.to_string()])),
        vec![r#"stages = [[f"layers.{n}" for n in range(*ends)] for ends in zip(cuts, cuts[1:])]"#.into()],
        vec![r#"stages[0], stages[-1] = ["tok_embeddings", *stages[0]], [*stages[-1], "norm", "lm_head"]"#.into()],
    ]
}
