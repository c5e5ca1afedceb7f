//! What frameworks call each kind of parallelism.

use crate::support::names;

pub struct Role {
    /// In Megatron's order string.
    pub megatron: Option<&'static str>,
    /// In MaxText's `ici_NAME_parallelism`.
    pub maxtext: &'static str,
    others: &'static [&'static str],
}

const ROLES: [Role; 13] = [
    Role { megatron: Some("tp"), maxtext: "tensor", others: &["model", "mp"] },
    Role { megatron: Some("cp"), maxtext: "context", others: &[] },
    Role { megatron: Some("ep"), maxtext: "expert", others: &["experts"] },
    Role { megatron: Some("dp"), maxtext: "data", others: &["batch", "replica", "dp_replicate"] },
    Role { megatron: Some("pp"), maxtext: "pipeline", others: &["stage"] },
    Role { megatron: None, maxtext: "fsdp", others: &["dp_shard"] },
    Role { megatron: None, maxtext: "context", others: &["sequence", "sp"] },
    Role { megatron: None, maxtext: "fsdp_transpose", others: &[] },
    Role { megatron: None, maxtext: "tensor_sequence", others: &[] },
    Role { megatron: None, maxtext: "context_usp_ulysses", others: &[] },
    Role { megatron: None, maxtext: "context_autoregressive", others: &[] },
    Role { megatron: None, maxtext: "diloco", others: &[] },
    Role { megatron: None, maxtext: "autoregressive", others: &[] },
];

impl Role {
    pub fn of(axis: &str) -> Option<&'static Self> {
        let names = |role: &'static Self| role.megatron.iter().chain([&role.maxtext]).chain(role.others);
        ROLES.iter().find(|role| names(role).any(|name| names::same(name, axis)))
    }
}
