//! Megatron's order of ranks, as `initialize_model_parallel` lays and checks it.

use super::groups::{Grid, Groups};
use super::megatron_flags::{self, Flags};
use super::{Recipe, Unfit};
use crate::model::step::{Degrees, Parallelism, Step};
use crate::model::training::Sharding;
use crate::support::names::joined;
use crate::tools::step::rules;
use Parallelism::{Context, Data, Expert, Pipeline, Replicate, Shard, Tensor};
use itertools::Itertools;

pub use super::megatron_flags::Flag;

type Order = [Parallelism; 5];

/// The orders of its command line: the default, and that of `--use-tp-pp-dp-mapping`.
const DEFAULT: Order = [Tensor, Context, Expert, Data, Pipeline];
const DATA_LAST: Order = [Tensor, Context, Expert, Pipeline, Data];

pub struct Layout {
    /// Such as `tp-cp-ep-dp-pp`.
    pub order: String,
    pub flags: Result<Flags, Unfit>,
}

/// Takes any order that Megatron-Core does.
pub fn lay(step: &Step, recipe: Option<&Recipe>) -> Result<Layout, Unfit> {
    let others = DEFAULT.into_iter().permutations(DEFAULT.len()).filter_map(|order| order.try_into().ok());
    among([DEFAULT, DATA_LAST].into_iter().chain(others), step, recipe)
}

/// Takes only those that Megatron-LM's command line does.
pub fn lay_by_flags(step: &Step, recipe: Option<&Recipe>) -> Result<Layout, Unfit> {
    among([DEFAULT, DATA_LAST].into_iter(), step, recipe)
}

fn among(orders: impl Iterator<Item = Order>, step: &Step, recipe: Option<&Recipe>) -> Result<Layout, Unfit> {
    if let Some(recipe) = recipe {
        rules::megatron(&recipe.model, &recipe.training, &recipe.degrees)?;
    }
    let (groups, mut reason) = (Groups::new(step, recipe)?, Unfit::NoOrder);
    let is_fsdp = recipe.is_some_and(|it| it.training.sharding == Sharding::Fsdp);
    for order in orders {
        let Some([dense, experts]) = grids(order, &groups.degrees) else { continue };
        // Even without experts, it takes the stages and the replicas of HSDP from both grids.
        let agree = |kind| dense.first_group(&[kind]) == experts.first_group(&[kind]);
        if !groups.are_those_of(&dense, &experts) || !agree(Replicate) {
            continue;
        }
        let Degrees { tp, cp, pp, ep, etp, .. } = groups.degrees;
        if pp > 1 && order[4] != Pipeline && tp * cp != etp * ep {
            reason = Unfit::PipelineNotLast;
        } else if is_fsdp && (order[0] != Tensor || is_before(order, Data, Expert)) {
            reason = Unfit::FsdpOrder;
        } else if agree(Pipeline) {
            let flags = megatron_flags::all(step, &groups, order == DATA_LAST, recipe)?;
            let flags = if [DEFAULT, DATA_LAST].contains(&order) { Ok(flags) } else { Err(Unfit::NoFlag) };
            return Ok(Layout { order: joined(order.map(Parallelism::name), "-"), flags });
        }
    }
    Err(reason)
}

fn is_before(order: Order, first: Parallelism, second: Parallelism) -> bool {
    order.into_iter().find(|&kind| kind == first || kind == second) == Some(first)
}

/// The dense layers' grid has no `ep`, and that of the experts no `cp`. HSDP shards over runs of a group on `cp` and
/// `dp`, and those are on axes of a grid only where `cp` is the faster.
fn grids(order: Order, degrees: &Degrees) -> Option<[Grid; 2]> {
    let Degrees { tp, cp, pp, dp, dp_replicate, ep, etp } = *degrees;
    let grid = |[tp, cp, ep, shards]: [u32; 4]| {
        let axes = |kind| match kind {
            Tensor => vec![(kind, tp)],
            Context => vec![(kind, cp)],
            Expert => vec![(kind, ep)],
            Pipeline => vec![(kind, pp)],
            Data | Shard | Replicate => vec![(Shard, shards), (Replicate, dp_replicate)],
        };
        Grid(order.into_iter().flat_map(axes).collect())
    };
    (dp_replicate == 1 || cp == 1 || is_before(order, Context, Data))
        .then(|| [grid([tp, cp, 1, dp / dp_replicate]), grid([etp, 1, ep, degrees.expert_shards()])])
}
