//! The constants of the model of NCCL and RCCL. Those of each generation and interconnect stand in `library.toml`.

use super::interconnect::Interconnect;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::LazyLock;

/// What is known of a constant before any measurement.
pub struct Spec {
    pub name: &'static str,
    /// After NCCL's own cost model where that has one, and otherwise by hand.
    pub prior: f64,
    /// What a fit may make of it.
    pub range: (f64, f64),
    pub scope: Scope,
}

/// What a constant belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Generation,
    Network,
    Shared,
}

const MICROS: (f64, f64) = (0.01, 10_000.0);
const SHARE: (f64, f64) = (0.01, 1.0);
const SPEED: (f64, f64) = (0.01, 10_000.0);

impl Spec {
    pub fn is_latency(&self) -> bool {
        self.name.ends_with("_us")
    }

    pub fn is_efficiency(&self) -> bool {
        self.name.ends_with("_efficiency")
    }
}

macro_rules! constants {
    ($($(#[$doc:meta])* $key:ident $name:literal $prior:literal $range:expr, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($(#[$doc])* $key),* }

        /// In the order of [`Key`].
        pub const SPECS: &[Spec] = &[$(Spec { name: $name, prior: $prior, range: $range, scope: Scope::$scope }),*];
    };
}

constants! {
    LlBase "ll_base_us" 7.0 MICROS, Generation;
    LlHop "ll_hop_us" 0.8 MICROS, Generation;
    LlShare "ll_efficiency" 0.3 SHARE, Generation;
    Ll128Base "ll128_base_us" 14.0 MICROS, Generation;
    Ll128Hop "ll128_hop_us" 2.0 MICROS, Generation;
    Ll128Share "ll128_efficiency" 0.7 SHARE, Generation;
    SimpleBase "simple_base_us" 25.0 MICROS, Generation;
    SimpleHop "simple_hop_us" 4.0 MICROS, Generation;
    SimpleShare "simple_efficiency" 0.78 SHARE, Generation;
    /// A rank's own share costs this much of its time on the links.
    Copy "own_share_cost" 0.6 (0.01, 3.0), Generation;
    /// The factor on the efficiencies within a server, in a job of several.
    Across "multi_node_factor" 1.0 (0.85, 1.15), Generation;
    NvlsBase "nvls_base_us" 25.0 MICROS, Generation;
    NvlsRank "nvls_rank_us" 5.0 MICROS, Generation;
    NvlsShare "nvls_efficiency" 0.65 SHARE, Generation;
    SendLlBase "send_ll_base_us" 9.0 MICROS, Generation;
    SendLlShare "send_ll_efficiency" 0.4 SHARE, Generation;
    SendBase "send_base_us" 25.0 MICROS, Generation;
    SendShare "send_efficiency" 0.78 SHARE, Generation;
    SendPeer "send_peer_us" 0.3 MICROS, Generation;
    /// What a channel of a tree over three nodes or more carries at most, up and down together.
    TreeChannel "tree_channel_gb_per_s" 36.0 SPEED, Generation;
    LlNetHop "ll_network_hop_us" 5.0 MICROS, Network;
    LlNetShare "ll_network_efficiency" 0.1 SHARE, Network;
    Ll128NetHop "ll128_network_hop_us" 9.0 MICROS, Network;
    Ll128NetShare "ll128_network_efficiency" 0.85 SHARE, Network;
    SimpleNetHop "simple_network_hop_us" 15.0 MICROS, Network;
    SimpleNetShare "simple_network_efficiency" 0.95 SHARE, Network;
    SendNetBase "send_network_base_us" 20.0 MICROS, Network;
    SendNetPeer "send_network_peer_us" 2.0 MICROS, Network;
    SendNetShare "send_network_efficiency" 0.9 SHARE, Network;
    /// The most that one pair of ranks gets of a NIC, and what it gets if it has only one channel.
    SendPairShare "send_pair_efficiency" 0.8 SHARE, Network;
    SendChannel "send_channel_gb_per_s" 25.0 SPEED, Network;
    PatNetHop "pat_network_hop_us" 4.0 MICROS, Network;
    CollNetHop "collnet_network_hop_us" 30.0 MICROS, Shared;
    CollNetShare "collnet_efficiency" 0.8 SHARE, Shared;
    PatBase "pat_base_us" 8.0 MICROS, Shared;
    PatRank "pat_rank_us" 2.8 MICROS, Shared;
    /// PAT's efficiency over a ring's.
    Pat "pat_factor" 0.75 SHARE, Shared;
    /// What a GPU gets of a NIC that it reaches through the CPU.
    Borrowed "borrowed_nic_gb_per_s" 40.0 SPEED, Shared;
    /// A tree's efficiency within a server, over a ring's.
    Tree "tree_factor" 0.8 SHARE, Shared;
    /// NVLS slows by this share for each doubling of its ranks past 8, and for each node past the first.
    NvlsWide "nvls_doubling_cost" 0.06 SHARE, Shared;
    NvlsFar "nvls_node_cost" 0.1 SHARE, Shared;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constants(pub [f64; SPECS.len()]);

/// The constants that a `[library]` table sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fitted(pub [Option<f64>; SPECS.len()]);

impl Constants {
    pub fn prior() -> Self {
        Self(std::array::from_fn(|index| SPECS[index].prior))
    }

    /// Those of a table of `library.toml` such as `hopper`, or without one the priors.
    pub fn of(generation: Option<&str>, interconnect: Interconnect) -> Self {
        static TABLES: LazyLock<BTreeMap<String, BTreeMap<String, f64>>> =
            LazyLock::new(|| toml::from_str(include_str!("library.toml")).expect("the table is built in"));
        let Some(generation) = generation else { return Self::prior().moved_to(interconnect) };
        // Each generation of AWS's servers came with another EFA, which has a table such as `efa-hopper`.
        let own = format!("{}-{generation}", interconnect.name());
        let network = if TABLES.contains_key(&own) { &own } else { interconnect.name() };
        let value = |spec: &Spec| TABLES[[generation, network, "shared"][spec.scope as usize]][spec.name];
        Self(std::array::from_fn(|index| value(&SPECS[index])))
    }

    /// InfiniBand's constants as a first guess for another network.
    pub fn moved_to(mut self, interconnect: Interconnect) -> Self {
        for key in [Key::LlNetHop, Key::Ll128NetHop, Key::SimpleNetHop, Key::SendNetBase, Key::PatNetHop] {
            self[key] += interconnect.added_micros();
        }
        self
    }

    pub fn with(self, fitted: &Fitted) -> Self {
        Self(std::array::from_fn(|index| fitted.0[index].unwrap_or(self.0[index])))
    }

    /// The table that makes these of `base`.
    pub fn changed_from(&self, base: &Self) -> Fitted {
        Fitted(std::array::from_fn(|index| Some(self.0[index]).filter(|&own| own != base.0[index])))
    }
}

impl Index<Key> for Constants {
    type Output = f64;

    fn index(&self, key: Key) -> &f64 {
        &self.0[key as usize]
    }
}

impl IndexMut<Key> for Constants {
    fn index_mut(&mut self, key: Key) -> &mut f64 {
        &mut self.0[key as usize]
    }
}
