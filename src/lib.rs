//! A reforking HTTP application server.

// Public only for the binary, the fuzz targets and the tests: none of these is part of the API.
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod sys;
