//! The tests that would settle what the logs leave open.

use super::parts::{Candidate, Finder, Part};
use super::suspect::{Suspect, Symptom};
use super::sweep::Member;
use crate::model::topology::HostId;
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashSet;

/// So many hosts of a part are tried as one end of its test.
const TRIED: usize = 8;

/// What the healthy runs have shown, and what they have not.
pub struct Shown<'a> {
    pub cleared: FxHashSet<HostId>,
    /// Whether some pairs can serve as the peers of more.
    pub has_pairs: bool,
    /// Uplinks whose runs all had another fault.
    pub hidden_uplinks: Vec<&'a Candidate>,
}

/// Mostly pairs, each of which passes through one doubtful part and no other. Also returns the hosts that are no
/// suspects and yet have no healthy run.
pub fn tests(
    finder: &Finder<'_>,
    suspects: &[Suspect],
    unexplained: &[usize],
    Shown { cleared, has_pairs, hidden_uplinks }: &Shown<'_>,
) -> (Vec<Vec<HostId>>, Vec<HostId>) {
    let (sweep, switches) = (finder.sweep, finder.switches);
    let is_hardware = |it: &&Suspect| it.symptom != Symptom::SlowerThanPredicted && !matches!(it.part, Part::All(_));
    let blamed = suspects.iter().filter(is_hardware).map(|it| it.part.clone()).unique().collect_vec();
    let is_blamed =
        |host: &HostId| blamed.iter().any(|part| matches!(part, Part::Host(own) | Part::Nic(own, _) if own == host));
    let all_fail = suspects.iter().any(|it| it.symptom == Symptom::Fails && matches!(it.part, Part::All(_)));
    let hidden = sweep
        .tested()
        .into_iter()
        .filter(|host| !cleared.contains(host) && !is_blamed(host) && !all_fail)
        .collect_vec();

    // Partners that are known to be healthy come first, and then those that no log has tried.
    let partners = (0..sweep.hosts.len() as u32).map(HostId).filter(|host| !is_blamed(host));
    let partners = partners.sorted_by_key(|host| (!cleared.contains(host), hidden.contains(host))).collect_vec();
    let (mut tests, mut used) = (Vec::<Vec<HostId>>::new(), FxHashSet::default());
    let doubtful =
        suspects.iter().filter(is_hardware).filter(|it| !it.is_certain).map(|it| (it.part.clone(), &it.bad[..]));
    let doubtful = doubtful.chain(hidden_uplinks.iter().map(|it| (it.part.clone(), &it.runs[..])));
    for (part, bad) in
        doubtful.chain(hidden.iter().map(|&host| (Part::Host(host), &[][..]))).unique_by(|it| it.0.clone())
    {
        let own = part.hosts(switches);
        if let Part::Together(hosts) = part {
            tests.push(hosts);
            continue;
        }
        let members = |(a, b): (HostId, HostId)| [a, b].map(|host| Member { host, gpus: Vec::new() });
        let is_new = |&(a, b): &(HostId, HostId)| {
            a != b
                && !(blamed.contains(&part)
                    && bad.iter().any(|&at| [a, b].iter().all(|it| sweep.runs[at].hosts().contains(it))))
        };
        let tells = |&pair: &(HostId, HostId)| {
            let is_same_host = |other: &Part| other.hosts(switches) == [pair.0] && own.len() == 1;
            let mut others = blamed.iter().filter(|&other| finder.carries(other, &members(pair)));
            finder.carries(&part, &members(pair)) && others.all(|other| *other == part || is_same_host(other))
        };
        let ends =
            own.iter().copied().sorted_by_key(|host| (is_blamed(host), used.contains(host))).take(TRIED).collect_vec();
        let fresh_first = partners.iter().filter(|it| !used.contains(*it) && !hidden.contains(it)).chain(&partners);
        let pairs = iproduct!(fresh_first.copied(), ends).map(|(partner, end)| (end, partner));
        // A crash shows even in a run that another suspect slows.
        let crashes = bad.iter().any(|&at| sweep.runs[at].failure.is_some());
        let mut pairs = pairs.filter(is_new);
        match pairs.clone().find(tells).or_else(|| pairs.next().filter(|_| crashes && own.len() == 1)) {
            Some((a, b)) => {
                // A pair does not fill the uplinks that a larger run found slow.
                let is_network = matches!(part, Part::Uplinks(_) | Part::Switch(_));
                let each = bad.first().filter(|_| is_network).map_or(1, |&at| sweep.runs[at].members.len() / 2);
                let side = |end: HostId, other: HostId| {
                    let leaf = switches
                        .iter()
                        .find(|it| it.level == 0 && it.below.contains_key(&end) && !it.below.contains_key(&other));
                    let mates = leaf.into_iter().flat_map(|leaf| leaf.below.keys().copied());
                    [end].into_iter().chain(mates.filter(move |host| *host != end && !is_blamed(host)))
                };
                let test = side(a, b).zip(side(b, a)).take(each.max(1)).flat_map(|(a, b)| [a, b]).collect_vec();
                used.extend(test.iter().copied());
                tests.push(test);
            }
            None if own.len() == 1 => tests.push(own),
            None => {}
        }
    }
    tests.extend(unexplained.iter().map(|&at| sweep.runs[at].hosts().collect_vec()));
    // A pair needs peers.
    if !has_pairs && tests.iter().any(|test| test.len() == 2) {
        let spare =
            partners.iter().copied().filter(|host| cleared.contains(host)).sorted_by_key(|host| used.contains(host));
        tests.extend(spare.tuples().next().map(|(a, b)| vec![a, b]));
    }
    (tests.into_iter().unique_by(|test| test.iter().copied().sorted().collect_vec()).collect(), hidden)
}
