//! The best placement, as an integer flow whose size does not grow with the cluster.
//!
//! Chips with equal loads are interchangeable, and so are nodes with equally many idle chips. So it is
//! enough to count how many take each transition:
//!
//! ```text
//!   chips:  idle ──vir04──► 4 cores, 4 CPUs ──vir02_1c──► 6 cores, 5 CPUs ──► ...
//!   nodes:  8 idle chips ──2 whole──► 6 idle chips ──► ...
//! ```
//!
//! No more leave a state than start or arrive there, and both flows draw on the same idle chips.

use super::{Allocation, Assignment, ChipKind, ChipLoad, Demand, Job, VnpuCluster, VnpuPlan, volcano};
use microlp::{ComparisonOp, OptimizationDirection, Problem, SolutionStatus, SolveOptions};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The usual budget of branch-and-bound steps for each goal and chip kind.
pub const SEARCH_STEPS: u64 = 20_000;

/// Places the most pods, then on the fewest chips, then with the fewest degradations.
///
/// If `steps` run out, the plan is not marked as proven, and is still no worse than `volcano`'s.
pub fn pack(cluster: &VnpuCluster, jobs: &[Job], steps: u64) -> VnpuPlan {
    let mut plan = VnpuPlan::all_pending(cluster, jobs);
    let mut proven = true;
    for kind in cluster.kinds() {
        proven &= pack_kind(&mut plan, jobs, &kind, steps) == Some(true);
    }
    plan.proven_optimal = proven;
    if proven { plan } else { std::cmp::min_by_key(plan, volcano(cluster, jobs), VnpuPlan::score) }
}

/// Nodes sort first, with the most idle chips first, so every transition leads to a later state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Occupancy {
    Node(std::cmp::Reverse<u32>),
    Chip(ChipLoad),
}

impl Occupancy {
    fn node(idle_chips: u32) -> Self {
        Self::Node(std::cmp::Reverse(idle_chips))
    }

    fn after(self, shape: Allocation, kind: &ChipKind) -> Option<Self> {
        match (self, shape) {
            (Self::Node(idle), Allocation::Whole(chips)) => idle.0.checked_sub(chips).map(Self::node),
            (Self::Chip(load), Allocation::Part(template)) => kind.add(load, template).map(Self::Chip),
            _ => None,
        }
    }
}

struct Transition {
    from: Occupancy,
    shape: Allocation,
    to: Occupancy,
}

impl Transition {
    fn chips_opened(&self) -> f64 {
        match self.shape {
            Allocation::Whole(chips) => chips.into(),
            Allocation::Part(_) => (self.from == Occupancy::Chip(ChipLoad::IDLE)).into(),
        }
    }
}

/// Places the pods of one chip kind. Returns whether that is proven best, or `None` if the solver gave up.
fn pack_kind(plan: &mut VnpuPlan, jobs: &[Job], kind: &ChipKind, budget: u64) -> Option<bool> {
    let mut waiting = BTreeMap::<Demand, VecDeque<usize>>::new();
    for (index, pod) in plan.pods.iter().enumerate().filter(|(_, pod)| jobs[pod.job].kind.name == kind.name) {
        waiting.entry(jobs[pod.job].demand).or_default().push_back(index);
    }
    // Who is in each state: a node and, for a chip's state, its chip.
    let mut members = BTreeMap::<Occupancy, BTreeSet<(usize, usize)>>::new();
    for (index, node) in plan.after.nodes_of(kind.name) {
        members.entry(Occupancy::node(node.idle_chips().count() as u32)).or_default().insert((index, 0));
        for (chip, &load) in node.chips.iter().enumerate() {
            members.entry(Occupancy::Chip(load)).or_default().insert((index, chip));
        }
    }
    let shapes: BTreeSet<_> = waiting.keys().flat_map(|demand| demand.shapes()).collect();
    let (mut steps, mut unvisited) = (Vec::new(), members.keys().copied().collect::<BTreeSet<_>>());
    while let Some(from) = unvisited.pop_first() {
        for (shape, to) in shapes.iter().filter_map(|&shape| Some((shape, from.after(shape, kind)?))) {
            steps.push(Transition { from, shape, to });
            unvisited.insert(to);
        }
    }
    if steps.is_empty() {
        return Some(true);
    }
    // Undegraded allocations come first, so that the pods that arrived first get them.
    let mut uses: Vec<_> =
        waiting.keys().flat_map(|&demand| demand.shapes().map(move |shape| (demand, shape))).collect();
    uses.retain(|&(_, shape)| steps.iter().any(|step| step.shape == shape));

    // One variable for each transition, then one for each use of a shape by a demand.
    let row = |step: &dyn Fn(&Transition) -> f64, usage: &dyn Fn(Demand, Allocation) -> f64| -> Vec<f64> {
        steps.iter().map(step).chain(uses.iter().map(|&(demand, shape)| usage(demand, shape))).collect()
    };
    let starting = |state| members.get(&state).map_or(0, BTreeSet::len) as f64;
    let mut program = IntegerProgram { rows: Vec::new(), most: plan.pods.len() as f64 };
    for state in steps.iter().map(|step| step.from).collect::<BTreeSet<_>>() {
        let leaving = row(&|step| f64::from(step.from == state) - f64::from(step.to == state), &|_, _| 0.0);
        program.rows.push((leaving, ComparisonOp::Le, starting(state)));
    }
    for &shape in &shapes {
        let unused = row(&|step| (step.shape == shape).into(), &|_, used| -f64::from(used == shape));
        program.rows.push((unused, ComparisonOp::Eq, 0.0));
    }
    for (&demand, pods) in &waiting {
        program.rows.push((row(&|_| 0.0, &|user, _| (user == demand).into()), ComparisonOp::Le, pods.len() as f64));
    }
    let opened = row(&Transition::chips_opened, &|_, _| 0.0);
    program.rows.push((opened.clone(), ComparisonOp::Le, starting(Occupancy::Chip(ChipLoad::IDLE))));
    let goals = [row(&|_| 0.0, &|_, _| -1.0), opened, row(&|_| 0.0, &|demand, shape| (shape != demand.shape).into())];
    let (counts, proven) = program.minimize_in_turn(goals, budget)?;

    let mut assignments = BTreeMap::<Allocation, VecDeque<(usize, Vec<usize>)>>::new();
    for (step, &count) in steps.iter().zip(&counts) {
        for _ in 0..count as usize {
            let (index, chip) = members.get_mut(&step.from)?.pop_first()?;
            members.entry(step.to).or_default().insert((index, chip));
            let node = &mut plan.after.nodes[index];
            let chips = if let Occupancy::Chip(load) = step.to {
                node.chips[chip] = load;
                vec![chip]
            } else {
                let (chips, idle) = (node.take(step.shape)?, members.get_mut(&Occupancy::Chip(ChipLoad::IDLE))?);
                for &chip in &chips {
                    idle.remove(&(index, chip));
                }
                chips
            };
            assignments.entry(step.shape).or_default().push_back((index, chips));
        }
    }
    for (&(demand, shape), &count) in uses.iter().zip(&counts[steps.len()..]) {
        for _ in 0..count as usize {
            let (pod, (node, chips)) =
                (waiting.get_mut(&demand)?.pop_front()?, assignments.get_mut(&shape)?.pop_front()?);
            plan.pods[pod].assignment = Some(Assignment { node, chips, shape, degraded: shape != demand.shape });
        }
    }
    Some(proven)
}

/// Linear constraints on counts from 0 to `most`, which all zeros satisfy.
struct IntegerProgram {
    rows: Vec<(Vec<f64>, ComparisonOp, f64)>,
    most: f64,
}

impl IntegerProgram {
    /// Minimizes each goal without giving up anything of the earlier ones, and says whether all are proven.
    fn minimize_in_turn(mut self, goals: [Vec<f64>; 3], budget: u64) -> Option<(Vec<f64>, bool)> {
        let (mut counts, mut proven) = (vec![0.0; goals[0].len()], true);
        for goal in goals {
            let value = |counts: &[f64]| goal.iter().zip(counts).map(|(weight, count)| weight * count).sum::<f64>();
            // Goals are whole numbers, so the relaxation rounds up. The search then ends as soon as it gets there.
            let bound = (value(&self.solve(&goal, None)?.0) - 1e-4).ceil();
            self.rows.push((goal.clone(), ComparisonOp::Ge, bound));
            if value(&counts) > bound {
                let (found, optimal) = self.solve(&goal, Some((&counts, budget)))?;
                counts = found.into_iter().map(f64::round).collect();
                proven &= optimal || value(&counts) <= bound;
            }
            self.rows.pop();
            self.rows.push((goal.clone(), ComparisonOp::Le, value(&counts)));
        }
        Some((counts, proven))
    }

    /// Solves the relaxation or, given a start and a budget, in whole numbers.
    fn solve(&self, goal: &[f64], search: Option<(&[f64], u64)>) -> Option<(Vec<f64>, bool)> {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let add = if search.is_some() { Problem::add_integer_var } else { Problem::add_var };
        let variables: Vec<_> = goal.iter().map(|&weight| add(&mut problem, weight, (0.0, self.most))).collect();
        for (weights, comparison, limit) in &self.rows {
            let terms: Vec<_> = variables.iter().copied().zip(weights.iter().copied()).filter(|t| t.1 != 0.0).collect();
            if !terms.is_empty() {
                problem.add_constraint(terms, *comparison, *limit);
            }
        }
        let mut options = SolveOptions::default();
        options.mip_gap = 0.0;
        if let Some((start, budget)) = search {
            options.node_limit = Some(budget);
            options.warm_start = Some(variables.iter().copied().zip(start.iter().copied()).collect());
        }
        let solution = problem.solve_with(options).ok()?.into_solution().ok()?;
        let values = variables.iter().map(|&variable| solution.var_value(variable)).collect();
        Some((values, solution.status() == SolutionStatus::Optimal))
    }
}
