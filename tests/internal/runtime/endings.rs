//! Ranks that compare their calls, and ranks that go or hang around them.

use super::{LONG, SHORT, assert_all_say, errors, line, new_id, plan};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use tacos::runtime::{Communicator, Rank, Reduction, RunError, local};
use tacos::{Bytes, Collective, Kind};

fn on(
    size: usize,
    timeout: Duration,
    work: impl Fn(Communicator) -> Result<(), RunError> + Sync,
) -> Vec<Option<String>> {
    errors(&new_id(), &Vec::from_iter((0..size as u32).map(|rank| (rank, size))), timeout, work)
}

#[test]
fn a_difference_and_a_flag_reach_every_rank_from_every_rank() {
    for size in [1, 2, 8, 9, 19] {
        let work = |communicator: &mut Communicator| {
            let own = communicator.rank().index();
            assert_eq!(communicator.compare("same", 1 << own)?, ((1 << size) - 1, None));
            for odd in 0..size {
                let text = |rank| if rank == odd { "odd" } else { "usual" }.to_owned();
                let texts = (size > 1).then(|| (0..size).map(text).collect());
                assert_eq!(communicator.compare(&text(own), u32::from(own == odd) << 31)?, (1 << 31, texts));
            }
            Ok(())
        };
        local::on_threads(&new_id(), size, LONG, work).unwrap();
    }
}

#[test]
fn long_texts_are_shared_whole_and_compared_in_short() {
    let text = |rank: u32| format!("{}{rank}", "é\"\n\u{1}+".repeat(3000 * rank.min(1) as usize));
    let work = |communicator: &mut Communicator| {
        let own = text(communicator.rank().0);
        assert_eq!(communicator.share(&own)?, [0, 1, 2].map(text));
        let shown = communicator.compare(&own, 0)?.1.unwrap();
        assert!(shown[0] == "0" && shown[1] != shown[2] && shown[1].len() < 2100);
        Ok(())
    };
    local::on_threads(&new_id(), 3, LONG, work).unwrap();
}

/// In a line, rank 0 sends and goes. Rank 1 relays, and meets the loss in its next call before rank 2 has begun.
#[test]
fn a_rank_that_has_done_its_part_spoils_only_later_calls() {
    let plan = plan(&line(3), &Collective::new(Kind::Broadcast, Bytes(8)));
    type Call = fn(&mut Communicator) -> Result<(), RunError>;
    let later: [Call; 3] = [Communicator::barrier, |it| it.compare("", 0).map(drop), |it| it.roll_call(LONG)];
    for later in later {
        let has_failed = Barrier::new(2);
        let found = on(3, LONG, |mut communicator| {
            let rank = communicator.rank().0;
            communicator.run_in_place(&plan, &mut [0i64], Reduction::Sum)?;
            if rank == 2 {
                has_failed.wait();
            }
            let mut buffer = [i64::from(rank) + 7];
            assert_eq!((communicator.run_in_place(&plan, &mut buffer, Reduction::Sum), buffer), (Ok(()), [7]));
            let outcome = if rank == 0 { Ok(()) } else { later(&mut communicator) };
            if rank == 1 {
                has_failed.wait();
            }
            outcome
        });
        assert_all_say(&found[1..], "rank 0 (pid");
    }
}

/// Before the first call the ranks have no connections, and later they do. Most of 12 ranks are not its peers.
#[test]
fn a_rank_that_is_gone_is_named_by_all_without_a_timeout() {
    for (gone, calls) in itertools::iproduct!([0, 5, 11], [0, 1]) {
        let began = Instant::now();
        let mut found = on(12, LONG, |mut communicator| {
            let calls = calls + usize::from(communicator.rank() != Rank(gone));
            (0..calls).try_for_each(|_| communicator.compare("", 0).map(drop))
        });
        assert_eq!(found.remove(gone as usize), None);
        assert_all_say(&found, &format!("rank {gone} (pid"));
        assert!(began.elapsed() < LONG / 2);
    }
}

#[test]
fn a_rank_that_hangs_is_named_by_a_comparison_and_by_a_roll_call() {
    for is_roll_call in [false, true] {
        let have_failed = Barrier::new(4);
        let mut found = on(4, if is_roll_call { LONG } else { 4 * SHORT }, |mut communicator| {
            let outcome = communicator.compare("", 0).and_then(|_| match communicator.rank() {
                Rank(2) => Ok(()),
                _ if is_roll_call => communicator.roll_call(SHORT),
                _ => communicator.compare("", 0).map(drop),
            });
            have_failed.wait();
            outcome
        });
        assert_eq!(found.remove(2), None);
        assert_all_say(&found, "rank 2 did not answer");
    }
}

#[test]
fn an_interrupt_ends_a_wait_and_the_others_learn_of_it() {
    let (id, is_set) = (new_id(), Arc::new(AtomicBool::new(false)));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| Communicator::join(&id, Rank(1), 2, LONG).unwrap());
        let flag = Arc::clone(&is_set);
        let interrupt = Box::new(move || flag.load(Ordering::Relaxed));
        let mut own = Communicator::join_unless(&id, Rank(0), 2, LONG, Some(interrupt)).unwrap();
        let mut other = other.join().unwrap();
        is_set.store(true, Ordering::Relaxed);
        assert_eq!(own.compare("", 0).unwrap_err().to_string(), "rank 0 failed: its call was interrupted");
        assert!(matches!(other.barrier(), Err(RunError::Lost { rank: Rank(0), .. })));
    });
}
