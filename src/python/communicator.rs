//! The class `Communicator`.

use super::shared::Shared;
use super::{Plan, duration, names};
use crate::runtime::Rank;
use crate::tools::probe;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::ptr;

#[pyclass(frozen, module = "tacos._runtime")]
pub struct Communicator(Shared);

/// An empty tensor's address may be null.
fn buffer(address: usize, bytes: usize) -> *mut [u8] {
    let start = if bytes == 0 { ptr::dangling_mut::<u64>().cast() } else { ptr::with_exposed_provenance_mut(address) };
    ptr::slice_from_raw_parts_mut(start, bytes)
}

#[pymethods]
impl Communicator {
    #[new]
    fn new(py: Python<'_>, id: &str, rank: u32, size: usize, timeout: f64) -> PyResult<Self> {
        Shared::join(py, &id.parse()?, Rank(rank), size, duration(timeout)?).map(Self)
    }

    fn agree(&self, py: Python<'_>, text: &str, flags: u32) -> PyResult<(u32, Option<Vec<String>>)> {
        self.0.call(py, |communicator| communicator.compare(text, flags))
    }

    fn share(&self, py: Python<'_>, text: String) -> PyResult<Vec<String>> {
        self.0.call(py, |communicator| communicator.share(&text))
    }

    #[allow(clippy::too_many_arguments, reason = "a tuple for each buffer would cost every call")]
    fn run(
        &self,
        py: Python<'_>,
        plan: &Plan,
        input: usize,
        input_bytes: usize,
        output: usize,
        output_bytes: usize,
        dtype: &str,
        op: &str,
    ) -> PyResult<()> {
        let merge = names::merge(dtype, op)?;
        for (address, bytes) in [(input, input_bytes), (output, output_bytes)] {
            if !bytes.is_multiple_of(merge.element.bytes()) || (address == 0 && bytes > 0) {
                return Err(PyValueError::new_err(format!("{bytes} bytes at {address:#x} are no buffer of {dtype}")));
            }
        }
        self.0.call(py, |communicator| {
            let (plan, [input_bytes, output_bytes]) =
                plan.0.fitted(communicator.rank(), [input_bytes, output_bytes])?;
            // SAFETY: the caller vouches for its addresses, as the stub says.
            unsafe { communicator.run_agreed(&plan, buffer(input, input_bytes), buffer(output, output_bytes), merge) }
        })
    }

    fn roll_call(&self, py: Python<'_>, wait: f64) -> PyResult<()> {
        let wait = duration(wait)?;
        self.0.call(py, |communicator| communicator.roll_call(wait))
    }

    fn set_timeout(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let timeout = duration(timeout)?;
        self.0.call(py, |communicator| communicator.set_timeout(timeout).map(drop))
    }

    fn probe(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.0.call(py, probe::topology_file)
    }

    fn close(&self) {
        self.0.close();
    }
}
