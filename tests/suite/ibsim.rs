//! The listings of a fabric that ibsim simulates.
