//! What frameworks call each kind of parallelism.

use crate::support::names;

/// The kinds that Megatron and torchtitan have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parallelism {
    Tensor,
    Context,
    Expert,
    Data,
    Pipeline,
    /// The two parts of `Data` in HSDP.
    Shard,
    Replicate,
}

impl Parallelism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tensor => "tp",
            Self::Context => "cp",
            Self::Expert => "ep",
            Self::Data => "dp",
            Self::Pipeline => "pp",
            Self::Shard => "dp_shard",
            Self::Replicate => "dp_replicate",
        }
    }

    /// Of an axis of a fold.
    pub fn of_experts(axis: &str) -> Option<Self> {
        let all = [("etp", Self::Tensor), ("ep", Self::Expert), ("edp", Self::Shard)];
        all.into_iter().find(|(name, _)| names::same(name, axis)).map(|(_, kind)| kind)
    }
}

pub struct Role {
    pub kind: Option<Parallelism>,
    /// In MaxText's `ici_NAME_parallelism`.
    pub maxtext: &'static str,
    others: &'static [&'static str],
}

const ROLES: [Role; 14] = [
    Role { kind: Some(Parallelism::Tensor), maxtext: "tensor", others: &["model", "mp"] },
    Role { kind: Some(Parallelism::Context), maxtext: "context", others: &[] },
    Role { kind: Some(Parallelism::Expert), maxtext: "expert", others: &["experts"] },
    Role { kind: Some(Parallelism::Data), maxtext: "data", others: &["batch", "replica"] },
    Role { kind: Some(Parallelism::Pipeline), maxtext: "pipeline", others: &["stage"] },
    Role { kind: Some(Parallelism::Shard), maxtext: "fsdp", others: &[] },
    Role { kind: Some(Parallelism::Replicate), maxtext: "data", others: &[] },
    Role { kind: None, maxtext: "context", others: &["sequence", "sp"] },
    Role { kind: None, maxtext: "fsdp_transpose", others: &[] },
    Role { kind: None, maxtext: "tensor_sequence", others: &[] },
    Role { kind: None, maxtext: "context_usp_ulysses", others: &[] },
    Role { kind: None, maxtext: "context_autoregressive", others: &[] },
    Role { kind: None, maxtext: "diloco", others: &[] },
    Role { kind: None, maxtext: "autoregressive", others: &[] },
];

impl Role {
    pub fn of(axis: &str) -> Option<&'static Self> {
        let names = |role: &'static Self| {
            role.kind.map(Parallelism::name).into_iter().chain([role.maxtext]).chain(role.others.iter().copied())
        };
        ROLES.iter().find(|role| names(role).any(|name| names::same(name, axis)))
    }
}
