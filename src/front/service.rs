//! Who answers the requests of a listener.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Service {
    App,
    Control,
    Metrics,
}
