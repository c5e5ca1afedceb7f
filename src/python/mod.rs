//! The extension module `tacos._runtime`. Its stub, `tacos/_runtime.pyi`, documents it.

mod communicator;
mod names;
mod shared;

use crate::formats::schedule;
use crate::runtime::{self, UniqueId, interface_address};
use crate::tools::probe;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::net::Ipv4Addr;
use std::time::Duration;

pyo3::create_exception!(tacos._runtime, RunError, PyRuntimeError, "A fault of the run.");

impl From<runtime::RunError> for PyErr {
    fn from(error: runtime::RunError) -> Self {
        match error {
            runtime::RunError::Usage(message) => PyValueError::new_err(message),
            _ => RunError::new_err(error.to_string()),
        }
    }
}

/// A time too long to count is no limit.
fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds {
        0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => Err(PyValueError::new_err(format!("cannot wait {seconds} seconds; give 0 or more"))),
    }
}

#[pyfunction]
fn unique_id(address: &str, timeout: f64) -> PyResult<String> {
    let host = match address.trim().trim_matches(['[', ']']) {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        address => address.parse().or_else(|_| interface_address(address))?,
    };
    Ok(UniqueId::new(host, duration(timeout)?)?.to_string())
}

#[pyfunction]
fn alike(py: Python<'_>, topology: &str, other: &str) -> bool {
    py.detach(|| probe::alike(topology, other))
}

#[pyclass(frozen, module = "tacos._runtime")]
struct Plan(runtime::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, schedule_file: &[u8]) -> PyResult<Self> {
        py.detach(|| {
            let schedule = schedule::parse(&String::from_utf8_lossy(schedule_file));
            let schedule =
                schedule.map_err(|error| PyValueError::new_err(error.in_file("the schedule").to_string()))?;
            Ok(Self(runtime::Plan::new(&schedule)?))
        })
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.0.ranks()
    }

    #[getter]
    fn same_bits(&self) -> bool {
        self.0.has_same_bits()
    }
}

#[pymodule(name = "_runtime")]
fn extension(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("RunError", module.py().get_type::<RunError>())?;
    module.add_function(wrap_pyfunction!(unique_id, module)?)?;
    module.add_function(wrap_pyfunction!(alike, module)?)?;
    module.add_class::<Plan>()?;
    module.add_class::<communicator::Communicator>()
}
