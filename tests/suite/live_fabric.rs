//! The files that a running cluster prints.
