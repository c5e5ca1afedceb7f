//! How a model is split over the ranks: the sizes and the order of Megatron's kinds of parallelism.

use super::{Axis, AxisError, AxisList, Fold, axes};
use crate::support::names::{self, UnknownName};

/// Tensor, context, expert, data and pipeline parallelism, in Megatron's default order; the two parts of `dp` in HSDP;
/// and the tensor and data parallelism of the experts.
const NAMES: [&str; 9] = ["tp", "cp", "ep", "dp", "pp", "dp_shard", "dp_replicate", "etp", "edp"];

/// The axes of the experts, the fastest first.
const EXPERT_AXES: [&str; 3] = ["etp", "ep", "edp"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Degrees {
    pub tp: u32,
    pub cp: u32,
    pub pp: u32,
    /// The ranks that each have sequences of their own. As in Megatron, `ep` is no further factor.
    pub dp: u32,
    /// The part of `dp` that HSDP does not shard over.
    pub dp_replicate: u32,
    pub ep: u32,
    pub etp: u32,
}

impl Degrees {
    /// The ranks that have the same dense weights, and may shard them.
    pub fn shards(&self) -> u32 {
        self.cp * self.dp / self.dp_replicate
    }

    /// Whether any two ranks have the same weights.
    pub fn has_replicas(&self) -> bool {
        self.cp * self.dp > 1 || self.expert_shards() > 1
    }

    /// As [`Self::shards`], for the experts.
    pub fn expert_shards(&self) -> u32 {
        self.tp * self.shards() / (self.etp * self.ep)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error(transparent)]
    Axes(#[from] AxisError),
    #[error(transparent)]
    Name(#[from] UnknownName),
    #[error("dp_shard and dp_replicate are the two parts of dp; give them or dp, not both")]
    TwoForms,
    #[error("{given} does not divide the {ranks} ranks that the experts are laid over, tp x cp x {data}; change it")]
    Experts { given: String, ranks: u32, data: &'static str },
    #[error("edp is the {rest} ranks that etp and ep leave, not {given}; leave it out")]
    ExpertData { given: u32, rest: u32 },
    #[error("etp cannot be -1 where dp includes ep, nor can ep; give its size")]
    OpenExperts,
}

/// The axes multiply to the ranks. `ep` is one of them where the experts only cut `dp` in two, and else in the fold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub axes: Vec<Axis>,
    pub fold: Option<Fold>,
}

impl Split {
    /// `dp` takes the ranks that are left unless it is given. A given one may include `ep`, as Megatron's does.
    pub fn new(given: &AxisList, ranks: u32) -> Result<Self, SplitError> {
        let mut list = AxisList(Vec::new());
        for (name, size) in &given.0 {
            list.push(names::choose("axis", name, &NAMES, |name| name)?, &size.map_or(-1, i64::from).to_string())?;
        }
        let [etp, edp] = ["etp", "edp"].map(|name| find(&list, name).map(|at| list.0.remove(at).1));
        let is_hybrid = ["dp_shard", "dp_replicate"].iter().any(|name| find(&list, name).is_some());
        if is_hybrid && find(&list, "dp").is_some() {
            return Err(SplitError::TwoForms);
        }
        let data = if is_hybrid { "dp_shard" } else { "dp" };
        if list.0.iter().all(|axis| axis.1.is_some()) && find(&list, data).is_none() {
            let beside = find(&list, "ep").map(|ep| ep + 1).or(find(&list, "dp_replicate"));
            list.0.insert(beside.unwrap_or(list.0.len()), (data.into(), None));
        }
        let size = |name| find(&list, name).map_or(Some(1), |at| list.0[at].1);
        let (tp, cp, ep) = (size("tp"), size("cp"), size("ep"));
        let may_nest = etp.is_none() && edp.is_none() && (ep == Some(1) || cp == Some(1) && !is_hybrid);
        let (mut dense, ep) = match list.on(ranks, "ranks") {
            Ok(axes) if may_nest => return Ok(Self { axes, fold: None }),
            Ok(axes) => without_ep(axes, data),
            Err(error) if ep == Some(1) || ep.is_none() || tp.is_none() => return Err(error.into()),
            Err(_) => {
                list.0.retain(|axis| axis.0 != "ep");
                (list.on(ranks, "ranks")?, ep.unwrap_or(1))
            }
        };
        let at = dense.iter().position(|axis| axis.name == data);
        if let Some(at) = at.filter(|&at| may_nest && dense[at].size.is_multiple_of(ep)) {
            dense[at].size /= ep;
            dense.insert(at, Axis { name: "ep".into(), size: ep });
            return Ok(Self { axes: dense, fold: None });
        }
        let split = Self::folded(dense, ep, etp.map(|size| size.ok_or(SplitError::OpenExperts)).transpose()?)?;
        match (edp.flatten(), split.degrees().expert_shards()) {
            (Some(given), rest) if given != rest => Err(SplitError::ExpertData { given, rest }),
            _ => Ok(split),
        }
    }

    /// In Megatron's default order.
    pub fn of(degrees: Degrees) -> Self {
        let Degrees { tp, cp, pp, dp, dp_replicate, ep, etp } = degrees;
        let (data, nests) = (if dp_replicate > 1 { "dp_shard" } else { "dp" }, cp == 1 && dp_replicate == 1);
        let nested = if nests && etp == tp { ep } else { 1 };
        let rest = dp / dp_replicate / nested;
        let sizes = [("tp", tp), ("cp", cp), ("ep", nested), (data, rest), ("dp_replicate", dp_replicate), ("pp", pp)];
        let axes = sizes.into_iter().filter(|&(name, size)| size > 1 || name == data);
        let axes = axes.map(|(name, size)| Axis { name: name.into(), size }).collect();
        if nested == ep && etp == tp {
            return Self { axes, fold: None };
        }
        Self::folded(axes, ep, Some(etp)).expect("the degrees divide the ranks")
    }

    /// As in Megatron, `tp` also splits the experts unless `etp` is given. Where that leaves too few ranks, they stay whole.
    fn folded(axes: Vec<Axis>, ep: u32, etp: Option<u32>) -> Result<Self, SplitError> {
        let over: Vec<_> = (0..axes.len()).filter(|&at| !["pp", "dp_replicate"].contains(&&*axes[at].name)).collect();
        let (ranks, tp) = (over.iter().map(|&at| axes[at].size).product::<u32>(), size_of(&axes, "tp"));
        let divides = |etp: u32| u64::from(ranks).is_multiple_of(u64::from(etp) * u64::from(ep));
        let given = etp.map_or(format!("ep={ep}"), |etp| format!("etp={etp} x ep={ep}"));
        let etp = etp.unwrap_or(if divides(tp) { tp } else { 1 });
        if !divides(etp) {
            let data = if axes.iter().any(|axis| axis.name == "dp_shard") { "dp_shard" } else { "dp" };
            return Err(SplitError::Experts { given, ranks, data });
        }
        let own = EXPERT_AXES.into_iter().zip([etp, ep, ranks / etp / ep]);
        let fold = Fold { over, axes: own.map(|(name, size)| Axis { name: name.into(), size }).collect() };
        Ok(Self { axes, fold: Some(fold) })
    }

    pub fn degrees(&self) -> Degrees {
        let dense = |name| size_of(&self.axes, name);
        let dp = dense("ep") * dense("dp") * dense("dp_shard") * dense("dp_replicate");
        let (ep, etp) = match &self.fold {
            Some(fold) => (size_of(&fold.axes, "ep"), size_of(&fold.axes, "etp")),
            None => (dense("ep"), dense("tp")),
        };
        Degrees { tp: dense("tp"), cp: dense("cp"), pp: dense("pp"), dp, dp_replicate: dense("dp_replicate"), ep, etp }
    }

    /// Whether it names the parts of `dp`, as only FSDP has them.
    pub fn is_hybrid(&self) -> bool {
        self.axes.iter().any(|axis| axis.name.starts_with("dp_"))
    }
}

/// As `--parallel` takes it.
impl std::fmt::Display for Split {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let experts = self.fold.iter().flat_map(|fold| &fold.axes).filter(|axis| axis.name != "edp");
        out.write_str(&axes::spelled(self.axes.iter().chain(experts)))
    }
}

fn find(list: &AxisList, name: &str) -> Option<usize> {
    list.0.iter().position(|axis| axis.0 == name)
}

fn size_of(axes: &[Axis], name: &str) -> u32 {
    axes.iter().find(|axis| axis.name == name).map_or(1, |axis| axis.size)
}

/// Makes `ep` a part of the axis `data`, and returns its size too.
fn without_ep(mut axes: Vec<Axis>, data: &str) -> (Vec<Axis>, u32) {
    let Some(at) = axes.iter().position(|axis| axis.name == "ep") else { return (axes, 1) };
    let ep = axes[at].size;
    match axes.iter_mut().find(|axis| axis.name == data) {
        Some(axis) => {
            axis.size *= ep;
            axes.remove(at);
        }
        None => axes[at].name = data.into(),
    }
    (axes, ep)
}
