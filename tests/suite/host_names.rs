//! Hosts by name in flags and files.
