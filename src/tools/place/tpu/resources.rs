//! What one Ray bundle holds.

use super::{TpuError, literal};
use crate::support::names::joined;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// Amounts by resource name. They print as a dictionary that is both JSON and Python.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources(pub(super) BTreeMap<String, f64>);

impl FromStr for Resources {
    type Err = TpuError;

    /// Reads `TPU=4,CPU=8`, or a dictionary as JSON or Python writes it.
    fn from_str(text: &str) -> Result<Self, TpuError> {
        let entry = |entry: &str| {
            let (name, amount) = entry.rsplit_once(['=', ':'])?;
            Some((name.trim().trim_matches(['"', '\'']).to_owned(), amount.trim().parse().ok()?))
        };
        let json = serde_json::from_str::<BTreeMap<String, f64>>(text).ok();
        let entries: Option<Vec<(String, f64)>> = json.map(Vec::from_iter).or_else(|| {
            let list = text.trim().trim_start_matches('{').trim_end_matches(['}', ',', ' ']);
            list.split(',').map(entry).collect()
        });
        let mut amounts = BTreeMap::new();
        for (name, amount) in entries.ok_or(TpuError::Resources("cannot be read"))? {
            if name.is_empty() || !(0.0..=1e18).contains(&amount) {
                return Err(TpuError::Resources("need a name and an amount from 0 to 1e18 each"));
            }
            // To Ray, `tpu` would be a custom resource that no node has.
            let built_in = ["TPU", "CPU", "GPU", "memory"].into_iter().find(|known| known.eq_ignore_ascii_case(&name));
            if amounts.insert(built_in.map_or(name, str::to_owned), amount).is_some() {
                return Err(TpuError::Resources("name one resource twice"));
            }
        }
        Ok(Self(amounts))
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(name, amount)| format!("{}: {amount}", literal(name)));
        write!(f, "{{{}}}", joined(entries, ", "))
    }
}

impl serde::Serialize for Resources {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = |amount: f64| if amount.fract() == 0.0 { (amount as u64).into() } else { amount.into() };
        serializer
            .collect_map(self.0.iter().map(|(name, &amount)| -> (_, serde_json::Value) { (name, number(amount)) }))
    }
}
