//! The inputs of the tests in both `import.rs`.

pub const YAML: &str =
    "# é\ntopology: [ Ring, Switch ]\nnpus_count: [ 3, 2 ]\nbandwidth: [ 2.5, 1 ]\nlatency: [ 700, 20.5 ]\n";
pub const NS3: &str = "4 1 3\n3\n0 3 100Gbps 0.002ms 0\n1 3 100Gbps 0.002ms 0\n3 2 40Gbps 700ns 0\n";
pub const SIMAI: &str = "4 2 1 1 3 H800\n2 3\n0 2 1600Gbps 25ns 0\n1 2 1600Gbps 25ns 0\n1 3 100Gbps 1us 0\n";
pub const CSV: &str = "3\nSrc,Dest,Latency (ns),Bandwidth (GB/s)\n0,1,700,12.5\n1,2,1500,25\n2,0,700,25\n";
