//! Snapshots of the compile errors. Each file also calls its functions, to show that nothing
//! cascades. `TRYBUILD=overwrite` renews them.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
