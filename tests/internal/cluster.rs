//! Clusters made of one server, and the short TOML that describes them.

use super::common::fabrics;
use proptest::prelude::*;
use tacos::formats::text::Source;
use tacos::formats::topology::{read, write_toml};

proptest! {
    #![proptest_config(fabrics::seeded(300))]

    #[test]
    fn any_fabric_reads_back_from_its_toml(topology in fabrics::random(4, 2)) {
        let mut text = Vec::new();
        write_toml(&topology, &mut text).unwrap();
        prop_assert_eq!(read(&Source::decode("again", text).unwrap()).unwrap().0, topology);
    }
}
