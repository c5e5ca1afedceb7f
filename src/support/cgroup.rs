//! The memory limit of this process's cgroup. A Slurm job's lies some levels above the task's own.

use std::path::{Path, PathBuf};

/// The least limit on the way up from the process's cgroup, in bytes. `read` gives a file's text.
pub fn memory_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let (groups, mounts) = (read(Path::new("/proc/self/cgroup"))?, read(Path::new("/proc/self/mountinfo"))?);
    let files = mounts.lines().filter_map(|mount| limit_files(mount, &groups)).flatten();
    // Without a limit, the file holds `max`, or in version 1 a huge number.
    files.filter_map(|file| read(&file)?.trim().parse().ok()).min()
}

/// Those under one mount, whose line reads `ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS`.
fn limit_files(mount: &str, groups: &str) -> Option<Vec<PathBuf>> {
    let (place, system) = mount.split_once(" - ")?;
    let (controller, file) = match system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    // A line reads `ID:CONTROLLERS:PATH`, with no controllers in version 2.
    let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, own) = entries.find(|(controllers, _)| lists(controllers, controller))?;
    // A container may have mounted only its own part of the tree.
    let mut paths = place.split(' ').skip(3).map(|path| PathBuf::from(path.replace("\\040", " ")));
    let (root, point) = (paths.next()?, paths.next()?);
    Some(Path::new(own).strip_prefix(root).ok()?.ancestors().map(|group| point.join(group).join(file)).collect())
}

fn lists(names: &str, name: &str) -> bool {
    names.split(',').any(|each| each == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let all = [&[("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)], files].concat();
        memory_limit(|path| all.iter().find(|file| Path::new(file.0) == path).map(|file| format!("{}\n", file.1)))
    }

    #[test]
    fn the_least_limit_above_a_task_counts() {
        let mounts = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n31 20 0:27 / /cg rw shared:9 - cgroup2 cgroup2 rw";
        let files = [
            ("/cg/slurm/memory.max", "9000"),
            ("/cg/slurm/job_7/memory.max", "4000"),
            ("/cg/slurm/job_7/step_0/memory.max", "6000"),
            ("/cg/slurm/job_7/step_0/task_0/memory.max", "max"),
            ("/cg/slurm/job_8/memory.max", "1000"),
        ];
        assert_eq!(limit("0::/slurm/job_7/step_0/task_0", mounts, &files), Some(4000));
        assert_eq!(limit("0::/login", mounts, &files), None);
        assert_eq!(limit("0::/", mounts, &[("/cg/memory.max", "700")]), Some(700));
    }

    #[test]
    fn version_1_goes_by_the_memory_controller_and_the_root_of_its_mount() {
        let mounts =
            "40 30 0:33 /box /cg/cpu rw - cgroup cgroup rw,cpu\n41 30 0:34 /box /cg/mem rw - cgroup cgroup rw,memory";
        let files = [
            ("/cg/mem/memory.limit_in_bytes", "8000"),
            ("/cg/mem/job_7/memory.limit_in_bytes", "3000"),
            ("/cg/mem/job_7/step_0/memory.limit_in_bytes", "9223372036854771712"),
        ];
        assert_eq!(limit("5:cpu:/box\n4:memory:/box/job_7/step_0\n0::/", mounts, &files), Some(3000));
        assert_eq!(limit("5:cpu:/box/job_7\n4:memory:/box", mounts, &files), Some(8000));
    }
}
