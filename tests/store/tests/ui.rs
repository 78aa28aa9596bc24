//! Snapshots of `#[durable_task]`'s compile errors. `TRYBUILD=overwrite` renews them.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
