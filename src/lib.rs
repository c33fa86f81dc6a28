//! A reforking HTTP application server.
