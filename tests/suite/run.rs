//! `tacos run`, with ranks as threads and as processes.

use crate::{Run, Sandbox};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const KINDS: [&str; 9] =
    ["all-gather", "reduce-scatter", "all-reduce", "all-to-all", "broadcast", "reduce", "gather", "scatter", "custom"];
const FOREVER: &str = "--iterations 100000000";

/// Writes s.json for a ring. The size divides by nothing, and a custom chunk begins within an element.
pub fn synthesize(sandbox: &Sandbox, kind: &str, ranks: u32) {
    sandbox.write("ring.toml", format!("kind = 'ring'\nshape = [{ranks}]\nbandwidth = '1 GB/s'\nlatency = '5 us'"));
    let chunks = "{bytes = 4096, sources = 'all', destinations = [0]}, {bytes = 1001, sources = [1], destinations = 'all', source_offset = 3}";
    sandbox.write("custom.toml", format!("kind = 'custom'\nchunk = [{chunks}]"));
    let job = if kind == "custom" { "custom.toml".to_owned() } else { format!("{kind} --size 300007") };
    sandbox.run(&format!("synth ring.toml {job} --effort quick -o s.json")).ok();
}

pub fn all_reduce(ranks: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    synthesize(&sandbox, "all-reduce", ranks);
    sandbox
}

/// A process that is killed if its test fails.
struct Started(Option<Child>);

impl Started {
    fn new(command: &mut Command) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    fn rank(sandbox: &Sandbox, rank: u32, flags: &str) -> Self {
        Self::new(&mut sandbox.command(&format!("run s.json --rank {rank} --id-file id --format json {flags}")))
    }

    fn end(mut self) -> Run {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    /// Waits until it has a connection to a peer, beside the line to the root and its listeners.
    #[cfg(target_os = "linux")]
    fn wait_until_running(&self) {
        let sockets = || {
            let open = std::fs::read_dir(format!("/proc/{}/fd", self.0.as_ref().unwrap().id())).unwrap();
            open.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok())
                .filter(|to| to.to_string_lossy().starts_with("socket"))
                .count()
        };
        until(|| (sockets() > 2).then_some(()));
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}

fn until<T>(ready: impl Fn() -> Option<T>) -> T {
    let tries = (0..6000).map(|_| {
        ready().or_else(|| {
            std::thread::sleep(Duration::from_millis(10));
            None
        })
    });
    tries.flatten().next().expect("it did not happen within a minute")
}

fn id(sandbox: &Sandbox) -> String {
    until(|| std::fs::read_to_string(sandbox.path("id")).ok())
}

fn all_fail(ranks: impl IntoIterator<Item = Started>, phrases: &[&str]) {
    ranks.into_iter().for_each(|rank| assert_eq!(rank.end().fails(1, phrases).stdout, ""));
}

fn every_collective_on(ranks: u32) {
    let (types, ops) =
        (["f32", "f64", "i32", "i64"].into_iter().cycle(), ["sum", "min", "sum", "max", "sum"].into_iter().cycle());
    for (kind, (dtype, op)) in KINDS.into_iter().zip(types.zip(ops).skip(ranks as usize)) {
        let (sandbox, flags) = (Sandbox::new(), format!("--dtype {dtype} --op {op} --iterations 1"));
        synthesize(&sandbox, kind, ranks);
        let threads = sandbox.run(&format!("run s.json --format json {flags}")).json();
        assert!(threads["correct"] == true && threads["ranks"] == ranks && threads["time_us"].as_f64() > Some(0.0));
        let processes: Vec<_> = (0..ranks).rev().map(|rank| Started::rank(&sandbox, rank, &flags)).collect();
        for report in processes.into_iter().map(|process| process.end().json()) {
            assert!(
                report["correct"] == true && report["checksum"] == *threads.get("checksum").unwrap(),
                "{kind}: {report}"
            );
        }
        assert!(!sandbox.path("id").exists());
    }
}

#[test]
fn every_collective_is_right_on_2_ranks() {
    every_collective_on(2);
}

#[test]
fn every_collective_is_right_on_5_ranks() {
    every_collective_on(5);
}

#[test]
fn every_collective_is_right_on_16_ranks() {
    every_collective_on(16);
}

#[test]
fn narrow_types_and_averages_are_right() {
    let sandbox = all_reduce(3);
    for (dtype, op) in [("bf16", "avg"), ("f16", "sum"), ("u8", "bxor")] {
        let report = sandbox.run(&format!("run s.json --dtype {dtype} --op {op} --iterations 1 --format json")).json();
        assert!(report["correct"] == true && report["dtype"] == dtype && report["op"] == op, "{report}");
    }
}

#[test]
fn the_id_travels_in_the_environment_and_its_file_is_private() {
    let sandbox = all_reduce(2);
    let first = Started::rank(&sandbox, 0, "--bind localhost");
    let id = id(&sandbox);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&sandbox.path("id").metadata().unwrap()) & 0o777, 0o600);
    let second = || Started::new(sandbox.command("run s.json --rank 1").env("TACOS_ID", &id));
    assert!(second().end().ok().contains("correct on every rank"));
    assert_eq!(first.end().json()["correct"], true);
    all_fail([second()], &["the id is stale", "127.0.0.1"]);
}

#[test]
fn launchers_give_the_rank_and_one_report_comes_out() {
    let sandbox = all_reduce(2);
    let outer = [("SLURM_PROCID", "0"), ("SLURM_NTASKS", "7"), ("SLURM_STEP_ID", "0")];
    for (rank, size, one_host) in [
        ("RANK", "WORLD_SIZE", ("LOCAL_WORLD_SIZE", "2")),
        ("RANK", "WORLD_SIZE", ("MASTER_ADDR", "localhost")),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("OMPI_COMM_WORLD_LOCAL_SIZE", "2")),
        ("PMI_RANK", "PMI_SIZE", ("MPI_LOCALNRANKS", "2")),
        ("PMI_RANK", "PMI_SIZE", ("SLURM_JOB_NUM_NODES", "1")),
        ("SLURM_PROCID", "SLURM_NTASKS", ("SLURM_STEP_NUM_NODES", "1")),
    ] {
        let start = |own, all| {
            let mut command = sandbox.command("run s.json --format json");
            command.envs([one_host]);
            Started::new(command.envs(outer).envs([(rank, own), (size, all)]).env("TMPDIR", sandbox.path("")))
        };
        let [first, second] = [start("0", "2"), start("1", "2")].map(Started::end);
        assert_eq!((first.json()["correct"].as_bool(), second.ok().as_str()), (Some(true), ""));
        start("0", "3").end().fails(2, &["started 3 processes, but the job has 2 ranks"]);
    }
    let launch =
        |variables: &[(&str, &str)]| Started::new(sandbox.command("run s.json").envs(variables.iter().copied())).end();
    assert!(launch(&outer[..2]).ok().contains("2 ranks over TCP"), "a batch script is no launcher");
    launch(&[("RANK", "1"), ("WORLD_SIZE", "2"), ("LOCAL_WORLD_SIZE", "1")]).fails(2, &["several hosts", "--id-file"]);
    launch(&[("RANK", "one"), ("WORLD_SIZE", "2")]).fails(2, &["RANK is \"one\""]);
}

#[test]
fn ranks_are_not_taken_for_one_host_unless_a_launcher_says_so() {
    let sandbox = all_reduce(2);
    let start = |flags: &str, variables: &str| {
        let variables = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
        Started::new(sandbox.command(&format!("run s.json {flags}")).envs(variables))
    };
    let mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2";
    for (variables, cause) in [
        ("RANK=0 WORLD_SIZE=2", "LOCAL_WORLD_SIZE is not set"),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=trainer-0", "LOCAL_WORLD_SIZE is not set"),
        ("RANK=1 WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1", "LOCAL_WORLD_SIZE is not set"),
        (&format!("RANK=1 WORLD_SIZE=2 {mpi} OMPI_COMM_WORLD_LOCAL_SIZE=1"), "started ranks on several hosts"),
        (mpi, "OMPI_COMM_WORLD_LOCAL_SIZE is not set"),
        ("PMI_RANK=1 PMI_SIZE=2 SLURM_JOB_NUM_NODES=2", "MPI_LOCALNRANKS is not set"),
        ("SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_ID=0", "SLURM_STEP_NUM_NODES is not set"),
    ] {
        start("--timeout 1", variables).end().fails(2, &[cause, "--id-file", "TACOS_SECRET"]);
    }
    let ranks = [0, 1].map(|rank| start("--id-file job.id", &format!("RANK={rank} WORLD_SIZE=2")));
    assert!(ranks.map(|rank| rank.end().ok())[0].contains("correct on every rank"));
}

#[test]
fn slurm_is_read_by_its_step() {
    let sandbox = all_reduce(2);
    let start = |variables: &str| {
        let variables = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
        Started::new(sandbox.command("run s.json --timeout 20").envs(variables).env("TMPDIR", sandbox.path("")))
    };
    let pmi2 = "PMI_RANK=1 PMI_SIZE=2 SLURM_PROCID=1 SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2";
    start(pmi2).end().fails(2, &["several hosts", "--id-file"]);
    for shell in ["SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-6", "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1"] {
        assert!(start(&format!("SLURM_PROCID=0 SLURM_NTASKS=2 {shell}")).end().ok().contains("2 ranks over TCP"));
    }
    let sizes = "SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1";
    let step = |rank| start(&format!("SLURM_PROCID={rank} SLURM_STEP_ID=1 {sizes}"));
    let [first, second] = [step(0), step(1)].map(|rank| rank.end().ok());
    assert!(first.contains("correct on every rank") && second.is_empty());
}

#[test]
fn flags_that_change_nothing_draw_a_note() {
    let sandbox = all_reduce(2);
    let ranks = [0, 1].map(|rank| Started::rank(&sandbox, rank, "--bind localhost --op max"));
    let [first, second] = ranks.map(|rank| rank.end().fails(0, &[]).stderr);
    assert_eq!((first.as_str(), second.as_str()), ("", "note: --bind changes nothing: only rank 0 uses it\n"));
    synthesize(&sandbox, "all-gather", 2);
    sandbox.run("run s.json --op max").fails(0, &["--op changes nothing"]);
    assert_eq!(sandbox.run("run s.json").stderr, "");
}

#[test]
fn a_missing_rank_is_named() {
    let sandbox = all_reduce(3);
    all_fail([Started::rank(&sandbox, 1, "--timeout 200ms")], &["rank 0 did not write an id to id"]);
    all_fail(
        [Started::rank(&sandbox, 0, ""), Started::rank(&sandbox, 2, "--timeout 2")],
        &["rank 1 did not join within 2s"],
    );
}

#[test]
fn a_duplicate_rank_is_named() {
    for twice in [0, 1] {
        let sandbox = all_reduce(3);
        all_fail(
            [0, 1, twice].map(|rank| Started::rank(&sandbox, rank, "")),
            &[&format!("duplicate rank {twice}"), "pid"],
        );
    }
}

#[test]
fn a_different_schedule_is_named() {
    let sandbox = all_reduce(3);
    sandbox.run("synth ring.toml all-reduce --size 1000 -o other.json").ok();
    let odd = Started::new(&mut sandbox.command("run other.json --rank 1 --id-file id"));
    all_fail(
        [Started::rank(&sandbox, 0, ""), odd, Started::rank(&sandbox, 2, "")],
        &["rank 1 brought a different job"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_rank_is_named() {
    for victim in [0, 2] {
        let sandbox = all_reduce(4);
        let mut ranks: Vec<_> = (0..4).map(|rank| Started::rank(&sandbox, rank, FOREVER)).collect();
        ranks[1..].iter().for_each(Started::wait_until_running);
        drop(ranks.remove(victim));
        all_fail(ranks, &[&format!("rank {victim}"), "is gone"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_frozen_rank_is_named() {
    for victim in [0, 1] {
        let sandbox = all_reduce(3);
        let mut ranks: Vec<_> =
            (0..3).map(|rank| Started::rank(&sandbox, rank, &format!("{FOREVER} --timeout 2"))).collect();
        ranks[1..].iter().for_each(Started::wait_until_running);
        let frozen = ranks.remove(victim);
        let stop = format!("kill -STOP {}", frozen.0.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
        all_fail(ranks, &[&format!("rank {victim}"), "not answer"]);
    }
}

#[test]
fn a_stale_id_file_is_refused_until_rank_0_replaces_it() {
    let sandbox = all_reduce(2);
    let killed = Started::rank(&sandbox, 0, "");
    id(&sandbox);
    drop(killed);
    all_fail([Started::rank(&sandbox, 1, "--timeout 300ms")], &["id: the id is stale", "rank 0"]);
    let early = Started::rank(&sandbox, 1, "");
    // Rank 0 is late by several rounds of asking the stale address.
    std::thread::sleep(Duration::from_secs(5));
    for rank in [Started::rank(&sandbox, 0, ""), early] {
        assert_eq!(rank.end().json()["correct"], true);
    }
}

/// A connection to the root, and the greeting that the id entitles to.
fn call_root(id: &str) -> (TcpStream, Vec<u8>) {
    let bytes = hex::decode(id.trim().strip_prefix("tacos1-").unwrap()).unwrap();
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, u16::from_be_bytes([bytes[4], bytes[5]]))).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    (stream, [&u64::from_be_bytes(*b"tacos\0\0\x02").to_ne_bytes()[..], &bytes[6..22], &1u32.to_le_bytes()].concat())
}

/// What the root says before it hangs up.
fn answer(mut stream: TcpStream, bytes: &[u8]) -> String {
    stream.write_all(bytes).unwrap();
    let mut heard = Vec::new();
    let end = stream.read_to_end(&mut heard);
    assert!(end.err().is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    String::from_utf8_lossy(&heard).into_owned()
}

#[test]
fn strangers_and_huge_frames_are_dropped_and_disturb_nothing() {
    let sandbox = all_reduce(2);
    let first = Started::rank(&sandbox, 0, "");
    let id = id(&sandbox);
    let _silent: Vec<_> = (0..20).map(|_| call_root(&id)).collect();
    assert_eq!(answer(call_root(&id).0, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"), "");
    let (stream, mut wrong_secret) = call_root(&id);
    wrong_secret[23] ^= 1;
    assert_eq!(answer(stream, &wrong_secret), "");
    let (stream, greeting) = call_root(&id);
    assert!(answer(stream, &[greeting, u32::MAX.to_le_bytes().to_vec()].concat()).contains("Welcome"));
    for rank in [Started::rank(&sandbox, 1, ""), first] {
        assert_eq!(rank.end().json()["correct"], true);
    }
}

#[test]
fn bad_input_says_what_to_change() {
    let sandbox = all_reduce(2);
    sandbox.write("notes", "keep me").run("synth ring.toml --size 900TiB --chunks 1 -o huge.json").ok();
    sandbox.write("odd.toml", "kind = 'custom'\nchunk = [{bytes = 12, sources = 'all', destinations = 'all'}]");
    sandbox.run("synth ring.toml odd.toml -o odd.json").ok();
    for (flags, phrase) in [
        ("s.json --rank 1", "add --id-file"),
        ("s.json --id-file id", "add --rank"),
        ("s.json --rank 2 --id-file id", "from 0 to 1"),
        ("s.json --rank 0 --id-file notes", "notes: this is no id"),
        ("s.json --rank 1 --id-file notes", "notes: this is no id"),
        ("s.json --rank 0 --id-file absent/id", "cannot write absent/id"),
        ("s.json --rank 1 --id-file .", "not a regular file"),
        ("s.json --bind 0.0.0.0", "cannot dial"),
        ("s.json --bind no-such-nic", "127.0.0.1"),
        ("s.json --timeout 0", "above zero"),
        ("s.json --timeout nan", "above zero"),
        ("s.json --dtype f8", "f32"),
        ("s.json --dtype i32 --op avg", "use a float type"),
        ("s.json --op bxor", "use an integer type"),
        ("s.json --transport mpi --rank 0", "remove it"),
        ("huge.json", "smaller size"),
        ("odd.json --dtype f64", "multiples of 8"),
    ] {
        sandbox.run(&format!("run {flags}")).fails(2, &[phrase]);
    }
    assert_eq!(sandbox.read("notes"), "keep me");
    Started::new(sandbox.command("run s.json --rank 1").env("TACOS_ID", "tacos1-00"))
        .end()
        .fails(2, &["TACOS_ID", "damaged"]);
    sandbox.write("wrong.json", sandbox.read("s.json").replace("\"reduce\"", "\"copy\""));
    sandbox.run("run wrong.json").fails(1, &["not a valid schedule"]);
}

#[test]
fn ranks_that_meet_at_the_master_address_probe_their_links() {
    let sandbox = Sandbox::new();
    let port = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let start = |rank: &str, secret: &str, flags: &str| {
        let mut command = sandbox.command(&format!("probe --duration 1ms -o found.toml --format json {flags}"));
        command.envs([("RANK", rank), ("WORLD_SIZE", "2"), ("LOCAL_WORLD_SIZE", "1"), ("TACOS_SECRET", secret)]);
        Started::new(command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", (port - 1).to_string()))
    };
    let [second, first] = [start("1", "open sesame", ""), start("0", "open sesame", "")].map(Started::end);
    assert_eq!((first.json()["rows"].as_array().map(Vec::len), second.ok().as_str()), (Some(2), ""));
    assert_eq!(sandbox.run("synth found.toml all-reduce --format json").json()["ranks"], 2);

    let pair = [start("0", "open sesame", "--timeout 1"), start("1", "open barley", "--timeout 1")];
    let [host, stranger] = pair.map(Started::end);
    host.fails(1, &["rank 1"]);
    stranger.fails(1, &["the same TACOS_SECRET"]);
    start("0", "short", "").end().fails(2, &["TACOS_SECRET", "8 characters"]);
    sandbox.run("probe").fails(2, &["--ranks"]);
}

/// The ranks find their links slow, and so write in short bursts, take turns at their ports and pass on parts of values.
#[cfg(target_os = "linux")]
#[test]
fn a_slow_network_gives_the_bits_of_a_fast_one() {
    const SHAPE: &str = "ip link set lo mtu 1500; tc qdisc add dev lo root tbf rate 200mbit burst 16kb latency 20ms";
    let sandbox = Sandbox::new();
    for (fabric, kind) in [("switch", "all-reduce"), ("switch", "all-to-all"), ("ring", "reduce-scatter")] {
        sandbox.write("t.toml", format!("kind = '{fabric}'\nnpus = 4\nbandwidth = '1 GB/s'\nlatency = '5 us'"));
        sandbox.run(&format!("synth t.toml {kind} --size 1000003 --effort quick -o s.json")).ok();
        let [fast, slow] = ["true", SHAPE].map(|network| {
            let mut shell =
                crate::confined::shell(&format!("{network}; $TACOS run s.json --iterations 2 --format json"));
            Run::from(shell.current_dir(sandbox.path("")).output().unwrap()).json()
        });
        assert_eq!((&slow["correct"], &slow["checksum"]), (&true.into(), &fast["checksum"]), "{kind}");
    }
}
