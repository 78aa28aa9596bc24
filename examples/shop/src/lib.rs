//! The shop example.
