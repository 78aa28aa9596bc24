//! Durable tasks beside their peers.
