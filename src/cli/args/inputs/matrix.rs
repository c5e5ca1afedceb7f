//! `--matrix`: a skewed all-to-all in place of the collective.

use super::CollectiveArgs;
use super::collective::{Loaded, SEND_RECV, SizeFrom};
use crate::cli::output;
use crate::cli::output::hot_rank::Hot;
use crate::formats::matrix;
use crate::model::collective::{Collective, Job, Kind};
use crate::model::topology::Topology;
use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub struct MatrixArgs {
    /// An all-to-all whose bytes from rank i to rank j stand in row i, column j of this CSV
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "root"], help_heading = "Collective")]
    pub matrix: Option<String>,
}

impl MatrixArgs {
    /// The collective of `flags`, with the matrix in each of its groups if there is one.
    pub fn load(&self, flags: &CollectiveArgs, topology: &Topology) -> Result<(Loaded, Option<Hot>)> {
        let loaded = flags.load(topology)?;
        let Some(path) = &self.matrix else { return Ok((loaded, None)) };
        let given = loaded.collective;
        ensure!(
            given.kind == Kind::AllToAll || !flags.names_kind(),
            "--matrix is an all-to-all, not {}; leave the collective out",
            if loaded.is_shift { SEND_RECV } else { given.kind.name() }
        );
        if loaded.size == SizeFrom::User {
            output::note("the collective's `size` changes nothing: the matrix gives the sizes");
        }
        let (matrix, groups) = (matrix::read(&super::read(path)?)?, Job::new(&given, topology)?.groups);
        for ranks in groups.iter().map(Vec::len) {
            let rows = matrix.ranks();
            ensure!(
                rows == ranks,
                "{path}: the matrix has {rows} rows, but there are {ranks} ranks; choose {rows} NPUs with --ranks, or change the matrix"
            );
        }
        let (hot, sends) = (Hot::of(&matrix, &groups[0]), Vec::from_iter(matrix.sends()));
        let collective = Collective {
            chunks: given.chunks,
            relay: given.relay,
            ..Collective::of_sends(groups, |_| sends.iter().copied())
        };
        Ok((Loaded { collective, size: SizeFrom::User, is_shift: false }, Some(hot)))
    }
}
