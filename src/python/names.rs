//! PyTorch's names for types and reductions.

use crate::runtime::{ElementType, Merge, Reduction, RunError};

const TYPES: [(&str, ElementType); 9] = [
    ("float32", ElementType::F32),
    ("uint8", ElementType::U8),
    ("bfloat16", ElementType::Bf16),
    ("float16", ElementType::F16),
    ("float64", ElementType::F64),
    ("bool", ElementType::U8),
    ("int8", ElementType::I8),
    ("int32", ElementType::I32),
    ("int64", ElementType::I64),
];

const OPS: [(&str, Reduction); 8] = [
    ("sum", Reduction::Sum),
    ("avg", Reduction::Avg),
    ("product", Reduction::Product),
    ("min", Reduction::Minimum),
    ("max", Reduction::Maximum),
    ("band", Reduction::BitAnd),
    ("bor", Reduction::BitOr),
    ("bxor", Reduction::BitXor),
];

fn find<T: Copy>(what: &str, name: &str, table: &[(&str, T)]) -> Result<T, RunError> {
    table.iter().find(|row| row.0 == name).map(|row| row.1).ok_or_else(|| {
        let known = Vec::from_iter(table.iter().map(|row| row.0)).join(", ");
        RunError::Usage(format!("there is no {what} {name:?}; use one of {known}"))
    })
}

pub fn merge(dtype: &str, op: &str) -> Result<Merge, RunError> {
    let reduction = match find("op", op, &OPS)? {
        // A sum of booleans is a boolean.
        Reduction::Sum if dtype == "bool" => Reduction::BitOr,
        reduction => reduction,
    };
    Merge::new(find("dtype", dtype, &TYPES)?, reduction)
}
