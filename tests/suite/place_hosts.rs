//! `tacos place hosts`.
