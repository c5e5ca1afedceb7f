//! Predicts the time that NCCL or RCCL takes, by laying its channels on the real links.
//!
//! ```text
//!   links      the fabric as nodes, NICs and paths, studied once
//!   layout     each algorithm's bytes on each link
//!   lines      what they cost under each protocol, by the constants
//!   workload   the library's choice, and the busiest link; `ecmp` hashes the connections
//!   link_times every link's time, for tasks that run at once
//!   work       what all that took, for a search to count
//!   limit      that link in words
//!   forecast   all that `tacos predict` reports
//! ```

mod algorithm;
mod bounds;
mod costs;
mod ecmp;
mod error;
mod fit;
mod forecast;
mod layout;
mod limit;
mod lines;
mod link_times;
mod links;
mod predictor;
mod task;
mod work;
mod workload;

pub use algorithm::Algorithms;
pub use bounds::bounds;
pub use error::PredictError;
pub use fit::{Fit, Series};
pub use forecast::{Forecast, Prediction, Question};
pub use lines::Line;
pub use links::{Fabric, Tier};
pub use predictor::{Predictor, Run, checked};
pub use task::Task;
pub use work::Work;
pub use workload::{Peak, Routing, Settings, Workload};

use super::cluster::Cluster;
use crate::model::collective::Collective;

impl Cluster {
    /// The time that NCCL or RCCL takes, as `tacos predict` reports it. For a GPU of no known generation, that is the
    /// time on the nominal links, with no cost of the library's own.
    ///
    /// ```
    /// use tacos::{Bytes, Cluster, ClusterOptions, Collective, FabricKind, Kind};
    ///
    /// let mut options = ClusterOptions::default();
    /// options.nodes = Some(4);
    /// options.fabric = Some(FabricKind::Rail);
    /// let cluster = Cluster::open("dgx-h100", &options, &mut Vec::new())?;
    ///
    /// let nccl = cluster.predict(&Collective::new(Kind::AllReduce, Bytes(1 << 30)))?;
    /// println!("{}, limited by {}", nccl.time, nccl.limit);
    /// assert!(nccl.time >= nccl.bound);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn predict(&self, collective: &Collective) -> Result<Prediction, PredictError> {
        let question = Question { collective, is_shift: false, sizes: None, settings: Settings::default() };
        Ok(self.predictor().forecast(&question)?.rows.remove(0))
    }

    /// For a search over many jobs.
    ///
    /// ```
    /// use tacos::{Bytes, Cluster, ClusterOptions, Collective, FabricKind, Kind, NodeId};
    ///
    /// let mut options = ClusterOptions::default();
    /// (options.nodes, options.leaf_nodes) = (Some(8), Some(4));
    /// (options.fabric, options.oversubscription) = (Some(FabricKind::LeafSpine), Some(4.0));
    /// let cluster = Cluster::open("dgx-h100", &options, &mut Vec::new())?;
    ///
    /// let predictor = cluster.predictor();
    /// let on = |hosts: [u32; 4]| {
    ///     let mut job = Collective::new(Kind::AllGather, Bytes(1 << 30));
    ///     job.groups = vec![hosts.iter().flat_map(|host| 8 * host..8 * host + 8).map(NodeId).collect()];
    ///     predictor.time(&job)
    /// };
    /// assert!(on([0, 1, 4, 5])? < on([0, 4, 1, 5])?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn predictor(&self) -> Predictor<'_> {
        Predictor::new(&self.topology, &self.machine)
    }
}
