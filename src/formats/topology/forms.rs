//! The three forms of a topology file: a named shape, a product of dimensions, and a bare count of NPUs.

use super::reader::Reader;
use crate::formats::text::InputError;
use crate::formats::text::toml::{Table, Value};
use crate::model::topology::generate::{self, Axis, FatTree, Wiring};
use crate::model::topology::{Topology, TopologyBuilder};
use crate::support::ranges;

/// The keys that only some named shapes take.
const SHAPE_KEYS: [&str; 5] = ["shape", "duplex", "global_links", "spines", "cores"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum TopologyKind {
    Grid(Wiring),
    OneAxis(Wiring),
    Hypercube,
    Dragonfly,
    FatTree,
}

/// Each named shape with the keys of [`SHAPE_KEYS`] that it takes.
const SHAPES: &[(&str, TopologyKind, &[&str])] = &[
    ("mesh", TopologyKind::Grid(Wiring::Line), &["shape"]),
    ("torus", TopologyKind::Grid(Wiring::Ring), &["shape", "duplex"]),
    ("ring", TopologyKind::OneAxis(Wiring::Ring), &["shape", "duplex"]),
    ("full", TopologyKind::OneAxis(Wiring::Full), &["shape"]),
    ("switch", TopologyKind::OneAxis(Wiring::Switch), &["shape"]),
    ("hypercube", TopologyKind::Hypercube, &["shape"]),
    ("dragonfly", TopologyKind::Dragonfly, &["shape", "global_links"]),
    ("fat-tree", TopologyKind::FatTree, &["shape", "spines", "cores"]),
];

/// Each kind of `[[dim]]` with the keys that it does not take.
const DIMS: &[(&str, Wiring, &[&str])] = &[
    ("line", Wiring::Line, &["duplex", "shared"]),
    ("ring", Wiring::Ring, &["shared"]),
    ("full", Wiring::Full, &["duplex", "shared"]),
    ("switch", Wiring::Switch, &["duplex"]),
];

impl Reader<'_> {
    /// The nodes and links that the file's form gives, before any `link` entry.
    pub(super) fn form(&self) -> Result<TopologyBuilder, InputError> {
        let root = &self.root;
        if let Some(kind) = root.get("kind") {
            root.forbid(&["dim"], "a file that names its shape with `kind`")?;
            self.named(kind)
        } else if let Some(dims) = root.get("dim") {
            root.forbid(&[&SHAPE_KEYS[..], &["npus"]].concat(), "a product of [[dim]] tables")?;
            self.dimensions(dims)
        } else if let Some(npus) = root.get("npus") {
            root.forbid(&SHAPE_KEYS, "a file without `kind`")?;
            let count = npus.number(1)?;
            Topology::check_size(count.into(), 0).map_err(|error| npus.error(error))?;
            Ok(Topology::builder(count))
        } else {
            Err(root.error("describes no fabric; give `kind` and `shape`, or [[dim]] tables, or `npus` and `link`"))
        }
    }

    fn named(&self, kind: Value<'_>) -> Result<TopologyBuilder, InputError> {
        let root = &self.root;
        let (name, shape, keys) = kind.choice(SHAPES, |shape| shape.0)?;
        let foreign: Vec<_> = SHAPE_KEYS.into_iter().filter(|key| !keys.contains(key)).collect();
        root.forbid(&foreign, format!("kind {name:?}"))?;
        let counted = matches!(shape, TopologyKind::OneAxis(_) | TopologyKind::Hypercube);
        let written = match root.get("npus") {
            Some(npus) if counted && root.get("shape").is_none() => npus,
            _ => {
                let written = root.require("shape", if counted { "[8]" } else { "[4, 3]" })?;
                root.forbid(&["npus"], "a fabric whose `shape` counts the NPUs")?;
                written
            }
        };
        let sizes = sizes(written)?;
        let wire = |axis, axes| self.wire(root, Some((axis, axes)));
        let count = |key, default| Ok::<_, InputError>(root.read(key, |value| value.number(1))?.unwrap_or(default));
        let grid = |wiring, sizes: &[u32]| {
            let wiring = refined(wiring, root)?;
            let axis = |(index, &size)| Ok(Axis { wiring, size, wire: wire(index, sizes.len())? });
            Ok(generate::product(&sizes.iter().enumerate().map(axis).collect::<Result<Vec<_>, InputError>>()?))
        };
        let wrong = |wanted| Err(written.error(format!("kind {name:?} needs {wanted}")));
        let parts = match (shape, &sizes[..]) {
            (TopologyKind::Grid(wiring), _) | (TopologyKind::OneAxis(wiring), [_]) => grid(wiring, &sizes),
            (TopologyKind::OneAxis(_), _) => {
                wrong("one size, such as [8]; for several axes use a torus or [[dim]] tables")
            }
            (TopologyKind::Hypercube, &[npus]) if npus.is_power_of_two() => {
                grid(Wiring::Line, &vec![2; npus.ilog2() as usize])
            }
            (TopologyKind::Hypercube, _) if sizes.iter().all(|&size| size == 2) => grid(Wiring::Line, &sizes),
            (TopologyKind::Hypercube, _) => wrong("a count of NPUs that is a power of two, such as [8] or [2, 2, 2]"),
            (TopologyKind::Dragonfly, &[size, groups]) => {
                Ok(generate::dragonfly([size, groups], count("global_links", 1)?, [wire(0, 2)?, wire(1, 2)?]))
            }
            (TopologyKind::Dragonfly, _) => wrong("two sizes: [NPUs in a group, groups]"),
            (TopologyKind::FatTree, &[npus_per_leaf, leaves_per_pod, ref pods @ ..]) if pods.len() <= 1 => {
                let (pods, cores_per_spine) = match pods {
                    &[pods] => (pods, count("cores", leaves_per_pod)?),
                    _ => root.forbid(&["cores"], "a fat tree of two levels").map(|()| (1, 0))?,
                };
                let spines_per_pod = count("spines", npus_per_leaf)?;
                let wires: Vec<_> = (0..sizes.len()).map(|level| wire(level, sizes.len())).collect::<Result<_, _>>()?;
                Ok(FatTree { npus_per_leaf, leaves_per_pod, pods, spines_per_pod, cores_per_spine }.build(&wires))
            }
            (TopologyKind::FatTree, _) => wrong("[NPUs on a leaf, leaves] or [NPUs on a leaf, leaves in a pod, pods]"),
        };
        parts?.map_err(|error| written.error(error))
    }

    fn dimensions(&self, written: Value<'_>) -> Result<TopologyBuilder, InputError> {
        let dims = self.root.tables("dim", &["kind", "size", "bandwidth", "latency", "duplex", "shared"])?;
        if dims.is_empty() {
            return Err(written.expected("at least one dimension; add a [[dim]] table"));
        }
        let mut axes = Vec::new();
        for (index, dim) in dims.iter().enumerate() {
            let (name, wiring, foreign) = dim.require("kind", "\"ring\"")?.choice(DIMS, |dim| dim.0)?;
            dim.forbid(foreign, format!("a dimension of kind {name:?}"))?;
            let size = dim.require("size", "8")?.number(1)?;
            axes.push(Axis { wiring: refined(wiring, dim)?, size, wire: self.wire(dim, Some((index, dims.len())))? });
        }
        generate::product(&axes).map_err(|error| written.error(error))
    }
}

/// `wiring` as the `duplex` and `shared` keys of `table` change it.
fn refined(wiring: Wiring, table: &Table<'_>) -> Result<Wiring, InputError> {
    Ok(match wiring {
        Wiring::Ring if table.read("duplex", Value::boolean)? == Some(false) => Wiring::OneWayRing,
        Wiring::Switch if table.read("shared", Value::boolean)? == Some(true) => Wiring::SharedSwitch,
        _ => wiring,
    })
}

fn sizes(shape: Value<'_>) -> Result<Vec<u32>, InputError> {
    match shape.items().len() {
        _ if !shape.is_list() => shape.parse_with(ranges::shape),
        0 => Err(shape.expected("at least one size, such as [4, 3]")),
        _ => shape.items().map(|size| size.number(1)).collect(),
    }
}
