//! An order of the axes, as each framework takes it.

use crate::cli::output::python::{literal, tuple};
use crate::model::step::{Axis, Role, axes};
use crate::support::names::joined;

#[derive(serde::Serialize)]
pub struct Layout {
    pub order: String,
    pub megatron: String,
    /// Why Megatron would not lay the ranks out so, if it would not.
    pub megatron_caveat: Option<&'static str>,
    pub pytorch: String,
    pub jax: String,
}

impl Layout {
    /// The fastest axis comes first for Megatron, and last for the others.
    pub fn of(order: &[&Axis]) -> Self {
        let roles: Vec<_> = order.iter().map(|axis| Role::of(&axis.name).and_then(|role| role.megatron)).collect();
        let wide: Vec<_> = roles.iter().zip(order).filter(|(_, axis)| axis.size > 1).map(|(role, _)| *role).collect();
        let place = |name| wide.iter().position(|role| *role == Some(name));
        let megatron_caveat = match (place("cp"), place("ep"), place("dp")) {
            _ if roles.contains(&None) => Some("it knows only tp, cp, ep, dp and pp"),
            (Some(_), Some(_), _) => Some("it lays experts out as if cp were 1"),
            (_, Some(ep), Some(dp)) if ep.abs_diff(dp) > 1 => {
                Some("its dense layers count ep as part of dp, in dp's place")
            }
            _ => None,
        };
        let shape = tuple(order.iter().rev().map(|axis| axis.size));
        let names = tuple(order.iter().rev().map(|axis| literal(&axis.name)));
        Self {
            order: axes::spelled(order.iter().copied()),
            megatron: joined(roles.iter().zip(order).map(|(role, axis)| role.unwrap_or(&axis.name)), "-"),
            megatron_caveat,
            pytorch: format!("init_device_mesh(\"cuda\", {shape}, mesh_dim_names={names})"),
            jax: format!("jax.make_mesh({shape}, {names})"),
        }
    }
}
