//! How a mixture of experts chooses, when it spreads its tokens evenly.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Router {
    pub experts: u64,
    pub per_token: u64,
    /// A token may first choose some of the equal groups of neighbouring experts. Both are 1 if it does not.
    pub groups: u64,
    pub groups_per_token: u64,
}
