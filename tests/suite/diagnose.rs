//! `tacos diagnose`.
