//! The constants of the model of NCCL and RCCL. Those of each generation stand in `library.toml`.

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
    /// Whether all generations share it.
    pub is_shared: bool,
}

const MICROS: (f64, f64) = (0.01, 10_000.0);
const SHARE: (f64, f64) = (0.01, 1.0);

macro_rules! constants {
    ($($(#[$doc:meta])* $key:ident $name:literal $prior:literal $range:expr, $is_shared:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($(#[$doc])* $key),* }

        /// In the order of [`Key`].
        pub const SPECS: &[Spec] = &[$(Spec { name: $name, prior: $prior, range: $range, is_shared: $is_shared }),*];
    };
}

constants! {
    LlBase "ll_base_us" 7.0 MICROS, false;
    LlHop "ll_hop_us" 0.8 MICROS, false;
    LlShare "ll_efficiency" 0.3 SHARE, false;
    Ll128Base "ll128_base_us" 14.0 MICROS, false;
    Ll128Hop "ll128_hop_us" 2.0 MICROS, false;
    Ll128Share "ll128_efficiency" 0.7 SHARE, false;
    SimpleBase "simple_base_us" 25.0 MICROS, false;
    SimpleHop "simple_hop_us" 4.0 MICROS, false;
    SimpleShare "simple_efficiency" 0.78 SHARE, false;
    /// A rank's own share costs this much of its time on the links.
    Copy "own_share_cost" 0.6 (0.01, 3.0), false;
    /// The factor on the efficiencies within a server, in a job of several.
    Across "multi_node_factor" 1.0 (0.85, 1.15), false;
    NvlsBase "nvls_base_us" 25.0 MICROS, false;
    NvlsRank "nvls_rank_us" 5.0 MICROS, false;
    NvlsShare "nvls_efficiency" 0.65 SHARE, false;
    SendLlBase "send_ll_base_us" 9.0 MICROS, false;
    SendLlShare "send_ll_efficiency" 0.4 SHARE, false;
    SendBase "send_base_us" 25.0 MICROS, false;
    SendShare "send_efficiency" 0.78 SHARE, false;
    SendPeer "send_peer_us" 0.3 MICROS, false;
    LlNetHop "ll_network_hop_us" 5.0 MICROS, true;
    LlNetShare "ll_network_efficiency" 0.1 SHARE, true;
    Ll128NetHop "ll128_network_hop_us" 9.0 MICROS, true;
    Ll128NetShare "ll128_network_efficiency" 0.85 SHARE, true;
    SimpleNetHop "simple_network_hop_us" 15.0 MICROS, true;
    SimpleNetShare "simple_network_efficiency" 0.95 SHARE, true;
    SendNetBase "send_network_base_us" 20.0 MICROS, true;
    SendNetPeer "send_network_peer_us" 2.0 MICROS, true;
    SendNetShare "send_network_efficiency" 0.9 SHARE, true;
    /// A tree's efficiency within a server, over a ring's.
    Tree "tree_factor" 0.8 SHARE, true;
    /// NVLS slows by this share for each doubling of its ranks past 8, and for each node past the first.
    NvlsWide "nvls_doubling_cost" 0.06 SHARE, true;
    NvlsFar "nvls_node_cost" 0.1 SHARE, true;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constants(pub [f64; SPECS.len()]);

impl Constants {
    pub fn prior() -> Self {
        Self(std::array::from_fn(|index| SPECS[index].prior))
    }

    /// Those of a generation of `gpus.csv`.
    pub fn of(generation: &str) -> Self {
        static TABLES: LazyLock<BTreeMap<String, BTreeMap<String, f64>>> =
            LazyLock::new(|| toml::from_str(include_str!("library.toml")).expect("the table is built in"));
        let value = |spec: &Spec| TABLES[if spec.is_shared { "shared" } else { generation }][spec.name];
        Self(std::array::from_fn(|index| value(&SPECS[index])))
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
