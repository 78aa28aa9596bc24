//! Status, health and a web page.
