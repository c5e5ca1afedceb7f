//! The links of a server whose file does not show them.

use super::{Gpu, Links, Nvlink, Reach};

/// The links of the usual board with `count` of `gpu`, or of the wiring that the user names.
pub fn assumed_links(count: usize, gpu: Gpu, wiring: Option<Nvlink>, notes: &mut Vec<String>) -> Result<Links, String> {
    let usual = match (gpu.reach, count) {
        (Reach::Alone | Reach::Bridge, _) | (_, 1) => Some(Nvlink::None),
        (Reach::Switch | Reach::Mesh, 8) if gpu.links <= 6 => Some(Nvlink::CubeMesh),
        (Reach::Switch, 8 | 16) => Some(Nvlink::Switch),
        // Four Blackwells are a tray of a rack, whose links all lead to its switches.
        (Reach::Switch, 4) if gpu.generation == Some("blackwell") => Some(Nvlink::Switch),
        (Reach::Switch, 4) => Some(Nvlink::Mesh),
        (Reach::Xgmi, _) if count == gpu.links as usize + 1 => Some(Nvlink::Mesh),
        _ => None,
    };
    let choices = "--nvlink switch, mesh, cube-mesh, pairs or none";
    let chosen =
        wiring.or(usual).ok_or_else(|| format!("{count} x {} have no usual board; give {choices}", gpu.name))?;
    let pairs = (0..count).flat_map(|b| (0..b).map(move |a| (a, b)));
    let mut links = Links::default();
    match chosen {
        Nvlink::None => {}
        Nvlink::Switch if gpu.reach == Reach::Switch => links.switched.extend((0..count).map(|a| (a, 0, gpu.links))),
        Nvlink::Pairs if gpu.links > 0 && count.is_multiple_of(2) => {
            links.direct.extend((0..count).step_by(2).map(|a| (a, a + 1, gpu.links)));
        }
        Nvlink::Mesh if count <= gpu.links as usize + 1 => {
            links.direct.extend(pairs.map(|(a, b)| (a, b, gpu.links / (count as u32 - 1))));
        }
        Nvlink::CubeMesh if count == 8 && gpu.links >= 4 => {
            // Two full quads, joined GPU by GPU. With six links, one ring through all eight is doubled.
            const DOUBLED: [(usize, usize); 8] = [(0, 3), (2, 3), (1, 2), (1, 5), (5, 6), (6, 7), (4, 7), (0, 4)];
            let width = |pair| 1 + u32::from(gpu.links >= 6 && DOUBLED.contains(&pair));
            links
                .direct
                .extend(pairs.filter(|(a, b)| a / 4 == b / 4 || a + 4 == *b).map(|(a, b)| (a, b, width((a, b)))));
        }
        _ => {
            return Err(format!(
                "{count} x {} cannot be wired as {}; check --gpu and --nvlink",
                gpu.name,
                chosen.name()
            ));
        }
    }
    if wiring.is_none() {
        notes.push(format!(
            "the file has no NVLink data; assuming --nvlink {}, the usual wiring of {count} x {}; `nvidia-smi topo -m` \
             shows the real one",
            chosen.name(),
            gpu.name
        ));
    }
    Ok(links)
}
