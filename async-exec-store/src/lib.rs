//! Job locks and durable tasks.
