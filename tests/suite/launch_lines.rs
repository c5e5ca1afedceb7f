//! The launch lines, under the real launchers.
