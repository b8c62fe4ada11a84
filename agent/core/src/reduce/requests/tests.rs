//! Stories of one connection.
