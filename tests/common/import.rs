//! The inputs of the tests of the readers.

pub const YAML: &str =
    "# é\ntopology: [ Ring, Switch ]\nnpus_count: [ 3, 2 ]\nbandwidth: [ 2.5, 1 ]\nlatency: [ 700, 20.5 ]\n";
pub const NS3: &str = "4 1 3\n3\n0 3 100Gbps 0.002ms 0\n1 3 100Gbps 0.002ms 0\n3 2 40Gbps 700ns 0\n";
pub const SIMAI: &str = "4 2 1 1 3 H800\n2 3\n0 2 1600Gbps 25ns 0\n1 2 1600Gbps 25ns 0\n1 3 100Gbps 1us 0\n";
pub const CSV: &str = "3\nSrc,Dest,Latency (ns),Bandwidth (GB/s)\n0,1,700,12.5\n1,2,1500,25\n2,0,700,25\n";

/// An InfiniBand fabric as its cables: two ends, each `description:port`, and a rate.
#[derive(Clone)]
pub struct Fabric(pub Vec<[String; 3]>);

impl Fabric {
    /// Hosts `n1`... of so many NICs, in units of `unit` with a leaf `rU-R` for each rail, under two spines.
    pub fn rails(hosts: u32, nics: u32, unit: u32) -> Self {
        let mut fabric = Self(Vec::new());
        for (host, nic) in (0..hosts).flat_map(|host| (0..nics).map(move |nic| (host, nic))) {
            let leaf = format!("r{}-{nic}", host / unit);
            fabric.add(&format!("n{} mlx5_{nic}:1", host + 1), &format!("{leaf}:{}", host % unit + 1));
            for spine in (0..2).filter(|_| host % unit == 0) {
                fabric.add(&format!("{leaf}:{}", 41 + spine), &format!("s{spine}:{}", host / unit * nics + nic + 1));
            }
        }
        fabric
    }

    /// An adapter's description has a space, or a `#` before a number that tells it from others alike.
    pub fn add(&mut self, a: &str, b: &str) -> &mut Self {
        self.0.push([a, b, "4xNDR"].map(String::from));
        self
    }

    /// Sets the rate of the cables with an end that starts like this.
    pub fn rate(&mut self, end: &str, rate: &str) -> &mut Self {
        self.0
            .iter_mut()
            .filter(|cable| cable[..2].iter().any(|it| it.starts_with(end)))
            .for_each(|it| it[2] = rate.into());
        self
    }

    pub fn remove(&mut self, end: &str) -> &mut Self {
        self.0.retain(|cable| !cable[..2].iter().any(|it| it.starts_with(end)));
        self
    }

    /// Each node's ports, with the far node, its port and the rate.
    fn nodes(&self) -> std::collections::BTreeMap<&str, Vec<[&str; 4]>> {
        let mut nodes = std::collections::BTreeMap::<_, Vec<_>>::new();
        for [a, b, rate] in &self.0 {
            let [a, b] = [a, b].map(|end| end.rsplit_once(':').unwrap());
            nodes.entry(a.0).or_default().push([a.1, b.0, b.1, rate]);
            nodes.entry(b.0).or_default().push([b.1, a.0, a.1, rate]);
        }
        nodes
    }

    pub fn ibnetdiscover(&self) -> String {
        let id = |node| format!("{}-{:016x}", if is_adapter(node) { 'H' } else { 'S' }, guid(node));
        let mut text = String::from("#\n# Topology file: generated on a Monday\n#\n");
        for (node, ports) in self.nodes() {
            let (kind, own) =
                if is_adapter(node) { ("Ca", format!("({:x}) ", guid(node))) } else { ("Switch", String::new()) };
            text +=
                &format!("\nvendid=0x2c9\n{kind}\t{} \"{}\"\t\t# \"{}\"\n", ports.len(), id(node), description(node));
            for [port, far, far_port, rate] in ports {
                text +=
                    &format!("[{port}]{own}\t\"{}\"[{far_port}]\t\t# \"{}\" lid 7 {rate}\n", id(far), description(far));
            }
        }
        text
    }

    pub fn iblinkinfo(&self) -> String {
        let (nodes, mut text) = (self.nodes(), String::new());
        let lids = std::collections::BTreeMap::from_iter(nodes.keys().zip(1..));
        for (node, ports) in &nodes {
            let (name, id) = (description(node), format!("0x{:016x}", guid(node)));
            text += &if is_adapter(node) { format!("CA: {name}:\n") } else { format!("Switch: {id} {name}:\n") };
            let own = format!("{} {}", if is_adapter(node) { &id } else { "" }, lids[node]);
            for [port, far, far_port, rate] in ports {
                let rate = rate.replace("xNDR", "X 106.25").replace("xHDR", "X 53.125");
                let far = format!("{} {far_port}[  ] \"{}\"", lids[far], description(far));
                text += &format!("  {own} {port}[  ] ==( {rate} Gbps Active/  LinkUp)==>  {far} ( )\n");
            }
            text += if is_adapter(node) { "" } else { "   1 99[  ] ==(      Down/ Polling)==>       [  ] \"\" ( )\n" };
        }
        text
    }
}

fn is_adapter(node: &str) -> bool {
    node.contains([' ', '#']) && !node.starts_with("Quantum")
}

fn description(node: &str) -> &str {
    node.split('#').next().unwrap()
}

fn guid(node: &str) -> u64 {
    node.bytes().fold(7, |hash: u64, byte| hash.wrapping_mul(1_000_003) ^ u64::from(byte))
}
