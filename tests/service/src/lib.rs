//! Tests of the admin router and the shop.
